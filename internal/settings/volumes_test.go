package settings

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func withVolumeSize(text string) Settings { return Parse(nil, map[string]string{KeyVolumeSize: text}) }

func TestVolumeSizesAreReadAsKubernetesReadsThem(t *testing.T) {
	for text, want := range map[string]VolumeSizes{
		"data=200Gi":             {{"data", Size{200 << 30, "200Gi"}}},
		"data = 2048Mi , wal=1G": {{"data", Size{2 << 30, "2Gi"}}, {"wal", Size{1e9, "1G"}}},
		"data=1.5Gi":             {{"data", Size{3 << 29, "1536Mi"}}},
		"data=1e9":               {{"data", Size{1e9, "1e9"}}},
		"data=1500m":             {{"data", Size{2, "1500m"}}},
		"data=1Ei":               {{"data", Size{1 << 60, "1Ei"}}},
		"":                       nil,
	} {
		s := withVolumeSize(text)
		require.Empty(t, s.Problems, text)
		require.Equal(t, want, s.VolumeSizes, text)
	}
}

func TestAMistakeInVolumeSizeHoldsOnlyTheVolumes(t *testing.T) {
	const quantity, list = "is not a quantity above 0", "is not a list of TEMPLATE=SIZE"
	for text, says := range map[string]string{
		"200Gi": list, "=200Gi": list, "data=2Gi,": list, "data:2Gi": list,
		"data=": quantity, "data=2GB": quantity, "data=2gi": quantity, "data=2 Gi": quantity, "data=0": quantity,
		"data=-1Gi": quantity, "data=2Ei": quantity, "data=1e99": quantity, "data=1e999999999": quantity,
		"data=2Gi,data=3Gi": "names the template data twice",
		"dat=2Gi":           "choose from data, wal",
		"data=1G":           "asks for less than the 1Gi of the template data",
	} {
		s := withVolumeSize(text)
		s.CheckVolumeSizes(withVolumeSize("data=1Gi,wal=1Gi").VolumeSizes)
		require.Len(t, s.Problems, 1, text)
		require.Equal(t, BlocksVolumes, s.Problems[0].Blocks, text)
		require.Contains(t, s.Problems[0].Message, says, text)
	}
}

func TestRandomVolumeSizesSurviveBeingWrittenAndRead(t *testing.T) {
	suffixes := []string{"", "k", "M", "G", "T", "Ki", "Mi", "Gi", "Ti", "e3"}
	factors := []int64{1, 1e3, 1e6, 1e9, 1e12, 1 << 10, 1 << 20, 1 << 30, 1 << 40, 1e3}
	r := rand.New(rand.NewPCG(1, 0)) //nolint:gosec // a failure has to be repeatable
	for range 2000 {
		var entries []string
		var want []int64
		for i := range 1 + r.IntN(3) {
			count, unit := 1+r.Int64N(9999), r.IntN(len(suffixes))
			entries = append(entries, fmt.Sprintf("t%d=%d%s", i, count, suffixes[unit]))
			want = append(want, count*factors[unit])
		}
		text := strings.Join(entries, ", ")
		written := withVolumeSize(text).VolumeSizes.String()
		for _, value := range []string{text, written} {
			var got []int64
			for _, size := range withVolumeSize(value).VolumeSizes {
				got = append(got, size.Bytes)
			}
			require.Equal(t, want, got, "%s, from %s", value, text)
		}

		damaged := []byte(text)
		damaged[r.IntN(len(damaged))] = "=,.-eE0 i"[r.IntN(9)]
		s := withVolumeSize(string(damaged))
		require.NotEqual(t, len(s.Problems) > 0, len(s.VolumeSizes) > 0, "%s gives either sizes or a problem", damaged)
	}
}
