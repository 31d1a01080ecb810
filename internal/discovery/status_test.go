package discovery

import (
	"errors"
	"fmt"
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

func TestWhenNoStatusIsWritten(t *testing.T) {
	showing3 := func() *autoscalingv1.Scale {
		return &autoscalingv1.Scale{
			ObjectMeta: metav1.ObjectMeta{ResourceVersion: "9"},
			Status:     autoscalingv1.ScaleStatus{Replicas: 3},
		}
	}
	five, now := desiredStatus{wanted: true, replicas: 5}, time.Now()
	for name, tc := range map[string]struct {
		apiGroup string
		scale    *autoscalingv1.Scale
		desired  desiredStatus
		status   statusWriter
		says     string
	}{
		"the reference is unreadable": {apiGroup: "example.com", desired: five},
		"no zone writes back": {
			apiGroup: "example.com", scale: showing3(), desired: desiredStatus{replicas: 5},
		},
		"the kind is built in": {apiGroup: "apps", scale: showing3(), desired: five},
		"the status already shows the count": {
			apiGroup: "example.com", scale: showing3(), desired: desiredStatus{wanted: true, replicas: 3},
			status: statusWriter{err: errTransient},
		},
		"the schema has refused this write on this version": {
			apiGroup: "example.com", scale: showing3(), desired: five, status: statusWriter{written: 5, refused: "9"},
		},
		"another controller keeps reverting the status": {apiGroup: "example.com", scale: showing3(), desired: five,
			status: statusWriter{written: 5, writes: []time.Time{now, now, now}},
			says:   "another controller set it back 3 times"},
	} {
		t.Run(name, func(t *testing.T) {
			wk := &worker{
				kind:   kind{resource: schema.GroupVersionResource{Group: tc.apiGroup}},
				scale:  tc.scale,
				status: tc.status,
			}
			require.Equal(t, never, wk.untilWriteBack(tc.desired))
			require.Equal(t, tc.says == "", wk.status.err == nil)
			require.Contains(t, fmt.Sprint(wk.status.err), tc.says)
		})
	}
}
