package settings

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTheListOfClusters(t *testing.T) {
	for text, want := range map[string]string{
		"east,west":                         "east,west",
		" east , west, ":                    "east,west",
		"east west":                         "east,west",
		"east":                              "east",
		"east,West":                         `has "West", which is not a cluster's name`,
		"east:1,west":                       `has "east:1", which`,
		"east,west,east":                    "names east twice",
		",":                                 "does not name 1 to 16 clusters",
		"a,b,c,d,e,f,g,h,i,j,k,l,m,n,o,p,q": "does not name 1 to 16 clusters",
	} {
		s := Parse(nil, map[string]string{KeyClusters: text})
		if problem := s.ProblemWith(KeyClusters); problem != nil {
			require.Contains(t, problem.Message, want)
			require.Empty(t, s.Clusters)
		} else {
			require.EqualValues(t, want, s.Clusters)
		}
	}
}

func TestAMistakeInTheClusterOfAReferenceMirrorsNothing(t *testing.T) {
	annotations := map[string]string{KeyMirrorName: "db", KeyMirrorKind: "Pool", KeyMirrorCluster: " west "}
	require.Equal(t, "Pool/west:db", Parse(nil, annotations).Mirror.String())

	annotations[KeyMirrorCluster] = "west/db"
	s := Parse(nil, annotations)
	require.Zero(t, s.Mirror)
	require.False(t, s.ScaledByHand())
}
