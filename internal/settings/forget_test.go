package settings_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"echelon.dev/echelon/internal/settings"
	gt "echelon.dev/echelon/test/grouptest"
)

func TestARequestToForgetIsReadAsItWasWritten(t *testing.T) {
	request := settings.Forget{By: "Ana Lima", At: gt.In(time.Millisecond), Pods: []string{"a-1", "a-2"}}
	require.Equal(t, "2026-03-04T12:00:00.001Z a-1,a-2 Ana Lima", request.String())
	require.Equal(t, request, settingsOf(plain.Annotate(settings.KeyForget, request.String())).Forget)

	for _, value := range []string{"true", "a-2", "2026-03-04T12:00:00Z", "yesterday a-2 ana"} {
		s := settingsOf(plain.Annotate(settings.KeyForget, value))
		require.Zero(t, s.Forget, value)
		require.Contains(t, s.ProblemWith(settings.KeyForget).Message, "run kubectl echelon forget", value)
		require.Nil(t, s.BlockingProblem(settings.BlocksScaling|settings.BlocksDownscale|settings.BlocksWaves), value)
	}
}
