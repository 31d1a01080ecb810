package volume

import (
	"errors"
	"fmt"
	"slices"

	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/workload"
)

// TemplateEdit is what becomes of an update that raises sizes in the claim templates.
type TemplateEdit struct {
	// Keep holds the stored sizes to put back, by the template's index. It is empty for any other update.
	Keep map[int]settings.Size
	// Sizes is the new value of the annotation volume-size.
	Sizes settings.VolumeSizes
}

// EditTemplates decides on an update of a workload. It leaves every change but that of a size to the API server.
func EditTemplates(old, next *workload.Workload) (TemplateEdit, error) {
	edit := TemplateEdit{Keep: map[int]settings.Size{}, Sizes: next.VolumeSizes}
	if !next.GrowVolumes || !slices.Equal(old.ClaimTemplates, next.ClaimTemplates) {
		return TemplateEdit{}, nil
	}
	for i, asked := range next.TemplateSizes {
		switch stored := old.TemplateSizes[i].Size; {
		case asked.Bytes == stored.Bytes || asked.Bytes == 0 || stored.Bytes == 0:
		case asked.Bytes < stored.Bytes:
			return TemplateEdit{}, fmt.Errorf("the volume claim template %s has %s, and a volume cannot shrink to %s; "+
				"ask for %[2]s or more", asked.Template, stored, asked.Size)
		default:
			edit.Keep[i], edit.Sizes = stored, edit.Sizes.With(asked)
		}
	}
	if problem := next.ProblemWith(settings.KeyVolumeSize); len(edit.Keep) > 0 && problem != nil &&
		len(next.VolumeSizes) == 0 {
		return TemplateEdit{}, errors.New("its new size cannot be recorded: " + problem.Message)
	}
	return edit, nil
}
