package health_test

import (
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"echelon.dev/echelon/internal/config"
	"echelon.dev/echelon/internal/health"
	"echelon.dev/echelon/internal/podcall"
	"echelon.dev/echelon/internal/telemetry"
)

const query = `min(up{job="db"} + 0)`

func check(t *testing.T, transport telemetry.Transport) error {
	t.Helper()
	prometheus, err := health.New("http://admin:"+"swordfish@localhost/prometheus", config.PrometheusAccess{},
		func(http.RoundTripper) http.RoundTripper { return transport })
	require.NoError(t, err)
	return prometheus.Check(t.Context(), query)
}

func result(kind, json string) string {
	return `{"status": "success", "data": {"resultType": "` + kind + `", "result": ` + json + `}}`
}

func vector(values ...string) string {
	for i, value := range values {
		values[i] = `{"metric": {"pod": "a-` + string(rune('0'+i)) + `"}, "value": [1, "` + value + `"]}`
	}
	return result("vector", "["+strings.Join(values, ",")+"]")
}

func with(notes, reply string) string { return `{"` + notes + `": ["a store is down"], ` + reply[1:] }

func TestWhatAResultMeans(t *testing.T) {
	for name, tc := range map[string]struct {
		status int
		body   string
		// answer distinguishes an unhealthy result from the lack of a usable answer.
		answer bool
		says   string
	}{
		"every sample is non-zero": {
			200, vector("1", "-0.5", "+Inf"), true, ""},
		"an info is no warning": {
			200, with("infos", vector("1")), true, ""},
		"a scalar is non-zero": {
			200, result("scalar", `[1, "2"]`), true, ""},
		"one sample is zero": {
			200, vector("1", "0"), true, `it returns 0 for {pod="a-1"}`},
		"one sample is NaN": {
			200, vector("NaN"), true, "it returns NaN"},
		"a scalar is zero": {
			200, result("scalar", `[1, "0"]`), true, "it returns 0"},
		"there is no sample": {
			200, vector(), true, "no sample"},

		"the result is healthy with a warning": {
			200, with("warnings", vector("1")), false, "a store is down"},
		"the result is empty with a warning": {
			200, with("warnings", vector()), false, "a store is down"},
		"the result is a range": {
			200, result("matrix", `[]`), false, "min_over_time"},
		"the query is wrong": {
			400, `{"status": "error", "errorType": "bad_data", "error": "unclosed\nparenthesis"}`, false,
			`unclosed\nparenthesis`},
		"the server fails": {
			502, `Bad Gateway`, false, "502"},
		"the reply is a login page": {
			200, `<html>`, false, "asking Prometheus failed"},
		"the reply has no data": {
			200, `{"status": "success"}`, false, "neither an instant vector nor a scalar"},
		"the reply is far too large": {
			200, vector("1") + strings.Repeat(" ", health.MaxReply), false, "larger than 4 MiB"},
	} {
		t.Run(name, func(t *testing.T) {
			err := check(t, func(r *http.Request) (*http.Response, error) {
				require.Equal(t, "/prometheus/api/v1/query", r.URL.Path)
				require.Equal(t, query, r.FormValue("query"))
				require.Equal(t, "false", r.FormValue("partial_response"))
				reply := httptest.NewRecorder()
				reply.WriteHeader(tc.status)
				_, _ = io.WriteString(reply, tc.body)
				return reply.Result(), nil
			})
			if tc.says == "" {
				require.NoError(t, err)
				return
			}
			require.ErrorContains(t, err, tc.says)
			require.Equal(t, tc.answer, errors.Is(err, podcall.ErrNotYet))
		})
	}
}

func TestAPrometheusThatHangsCostsOneTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		err := check(t, func(r *http.Request) (*http.Response, error) {
			<-r.Context().Done()
			return nil, r.Context().Err()
		})
		require.EqualError(t, err, "no answer came from Prometheus within 10s")
		require.Equal(t, health.Timeout, time.Since(began))
	})
}

func TestAFailureHidesThePassword(t *testing.T) {
	err := check(t, func(*http.Request) (*http.Response, error) { return nil, errors.New("connection refused") })
	require.ErrorContains(t, err, "connection refused")
	require.NotContains(t, err.Error(), "swordfish")
}

func TestWithoutAPrometheusEveryQueryNamesTheFlag(t *testing.T) {
	prometheus, err := health.New("", config.PrometheusAccess{}, nil)
	require.NoError(t, err)
	require.ErrorContains(t, prometheus.Check(t.Context(), query), "-prometheus.url")
}
