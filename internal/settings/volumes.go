package settings

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"

	"echelon.dev/echelon/internal/display"
)

// Volumes are the settings that grow a workload's PersistentVolumeClaims.
type Volumes struct {
	VolumeSizes VolumeSizes
	// GrowVolumes means that a larger size in a claim template is accepted, and that the workload is recreated with it.
	GrowVolumes bool
}

// Size is an amount of storage. The zero value stands for none.
type Size struct {
	Bytes int64
	// Text is the quantity as Kubernetes writes it.
	Text string
}

func (s Size) String() string { return s.Text }

// SizeOf converts a quantity. Like Kubernetes, it rounds up to whole bytes.
func SizeOf(quantity resource.Quantity) Size {
	if quantity.Sign() <= 0 {
		return Size{}
	}
	if quantity.AsApproximateFloat64() > maxBytes {
		return Size{Bytes: maxBytes + 1, Text: quantity.String()} // Value would overflow.
	}
	return Size{Bytes: quantity.Value(), Text: quantity.String()}
}

// maxBytes is 1Ei.
const maxBytes = 1 << 60

// longExponent matches a quantity that would take very long to parse.
var longExponent = regexp.MustCompile(`[eE][-+]?\d{3}`)

func parseSize(text string) (Size, error) {
	const longest = 40
	if len(text) <= longest && !longExponent.MatchString(text) {
		quantity, err := resource.ParseQuantity(text)
		if size := SizeOf(quantity); err == nil && size.Bytes > 0 && size.Bytes <= maxBytes {
			return size, nil
		}
	}
	return Size{}, errors.New("is not a quantity above 0 and up to 1Ei; write one such as 200Gi or 1T")
}

// VolumeSize is the size of the claims of one volume claim template.
type VolumeSize struct {
	Template string
	Size
}

// VolumeSizes has each template once.
type VolumeSizes []VolumeSize

// Of returns the size for a template, and whether there is one.
func (sizes VolumeSizes) Of(template string) (Size, bool) {
	if i := sizes.index(template); i >= 0 {
		return sizes[i].Size, true
	}
	return Size{}, false
}

func (sizes VolumeSizes) index(template string) int {
	return slices.IndexFunc(sizes, func(size VolumeSize) bool { return size.Template == template })
}

// With returns the sizes with one added or replaced.
func (sizes VolumeSizes) With(size VolumeSize) VolumeSizes {
	sizes = slices.Clone(sizes)
	if i := sizes.index(size.Template); i >= 0 {
		sizes[i] = size
		return sizes
	}
	return append(sizes, size)
}

// String is the value of the annotation volume-size.
func (sizes VolumeSizes) String() string {
	entries := make([]string, len(sizes))
	for i, size := range sizes {
		entries[i] = size.Template + "=" + size.Text
	}
	return strings.Join(entries, ",")
}

func parseVolumeSizes(text string) (sizes VolumeSizes, _ error) {
	for entry := range strings.SplitSeq(text, ",") {
		template, quantity, found := strings.Cut(entry, "=")
		template, quantity = strings.TrimSpace(template), strings.TrimSpace(quantity)
		if !found || template == "" {
			return nil, errors.New("is not a list of TEMPLATE=SIZE; write one such as data=200Gi,wal=20Gi")
		}
		if sizes.index(template) >= 0 {
			return nil, fmt.Errorf("names the template %s twice; keep one of the sizes", display.Printable(template))
		}
		size, err := parseSize(quantity)
		if err != nil {
			return nil, fmt.Errorf("has the size %q, which %w", display.Truncate(quantity), err)
		}
		sizes = append(sizes, VolumeSize{template, size})
	}
	return sizes, nil
}

func (r *reader) volumes() Volumes {
	return Volumes{
		VolumeSizes: parse(r, KeyVolumeSize, nil, parseVolumeSizes),
		GrowVolumes: parse(r, KeyGrowVolumes, false, parseSwitch),
	}
}

// CheckVolumeSizes reports the sizes that name none of the workload's claim templates, or are below its size.
func (s *Settings) CheckVolumeSizes(templates VolumeSizes) {
	report := func(format string, args ...any) {
		value := display.Truncate(s.VolumeSizes.String())
		s.Problems = append(s.Problems, Problem{
			Key: KeyVolumeSize, Value: value, Blocks: BlocksVolumes,
			Message: fmt.Sprintf("annotation %s: %q %s", KeyVolumeSize, value, fmt.Sprintf(format, args...)),
		})
	}
	for _, wanted := range s.VolumeSizes {
		switch stored, found := templates.Of(wanted.Template); {
		case !found:
			report("names %s, which is not in spec.volumeClaimTemplates; %s",
				display.Printable(wanted.Template), templates.suggest())
		case wanted.Bytes < stored.Bytes:
			report("asks for less than the %s of the template %s, and a volume cannot shrink; raise the size or remove it",
				stored, wanted.Template)
		}
	}
}

func (sizes VolumeSizes) suggest() string {
	if len(sizes) == 0 {
		return "remove it, as there is no template"
	}
	names := make([]string, len(sizes))
	for i, size := range sizes {
		names[i] = size.Template
	}
	return "choose from " + display.Truncate(strings.Join(names, ", "))
}

// RejectGrowVolumes reports grow-volumes on a workload of a kind that Echelon does not recreate, and turns it off.
func (s *Settings) RejectGrowVolumes(kind string) {
	if s.GrowVolumes {
		s.GrowVolumes = false
		s.Problems = append(s.Problems, Problem{
			Key: KeyGrowVolumes, Value: "true", Blocks: BlocksNothing,
			Message: fmt.Sprintf("annotation %s: \"true\" has no effect, because Echelon does not recreate a %s; "+
				"remove it, and ask for a size with the annotation %s", KeyGrowVolumes, kind, KeyVolumeSize),
		})
	}
}
