package discovery

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	autoscalingv1 "k8s.io/api/autoscaling/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"echelon.dev/echelon/internal/group"
)

func TestAFailedReadHasNoCount(t *testing.T) {
	scale, failure := &autoscalingv1.Scale{Spec: autoscalingv1.ScaleSpec{Replicas: 4}}, errors.New("timeout")
	require.Equal(t, group.Reading{Known: true, Replicas: 4}, readingOf(scale, nil))
	require.Equal(t, group.Reading{Err: failure}, readingOf(nil, failure))
}

// The follower has no client, so a request would panic.
func TestWhenNoStatusIsWritten(t *testing.T) {
	showing3 := func() *autoscalingv1.Scale {
		return &autoscalingv1.Scale{ObjectMeta: metav1.ObjectMeta{ResourceVersion: "9"}, Status: autoscalingv1.ScaleStatus{Replicas: 3}}
	}
	five, now := wish{wanted: true, replicas: 5}, time.Now()
	for name, tc := range map[string]struct {
		apiGroup string
		scale    *autoscalingv1.Scale
		wish     wish
		status   statusWriter
		says     string
	}{
		"the reference is unreadable":      {apiGroup: "example.com", wish: five},
		"no zone writes back":              {apiGroup: "example.com", scale: showing3(), wish: wish{replicas: 5}},
		"the kind is built in":             {apiGroup: "apps", scale: showing3(), wish: five},
		"it shows the count already":       {apiGroup: "example.com", scale: showing3(), wish: wish{wanted: true, replicas: 3}, status: statusWriter{err: errTransient}},
		"its schema refused this very one": {apiGroup: "example.com", scale: showing3(), wish: five, status: statusWriter{written: 5, refused: "9"}},
		"another controller keeps reverting it": {apiGroup: "example.com", scale: showing3(), wish: five,
			status: statusWriter{written: 5, writes: []time.Time{now, now, now}}, says: "another controller set it back 3 times"},
	} {
		t.Run(name, func(t *testing.T) {
			f := &follower{kind: kind{resource: schema.GroupVersionResource{Group: tc.apiGroup}}, scale: tc.scale, status: tc.status}
			require.Equal(t, never, f.writeBack(t.Context(), tc.wish))
			require.Equal(t, tc.says == "", f.status.err == nil)
			require.Contains(t, errorText(f.status.err), tc.says)
		})
	}
}
