package page

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/require"

	"echelon.dev/echelon/internal/status"
	gt "echelon.dev/echelon/test/grouptest"
	"echelon.dev/echelon/test/statustest"
	"echelon.dev/echelon/test/testbed"
)

var screenshots = flag.String("screenshots", "", "a directory to save pictures of the page in")

const browserTimeout = 90 * time.Second

// tab is the page in a real Chromium, served under a prefix as by kubectl proxy.
type tab struct {
	t       *testing.T
	ctx     context.Context //nolint:containedctx // chromedp keeps the tab in it
	address string
	report  atomic.Pointer[[]byte] // If it is nil, requests for the report fail.
	frozen  sync.RWMutex           // While it is locked, they hang.
}

func open(t *testing.T) *tab {
	t.Helper()
	path := testbed.Tool(t, "chromium")
	options := append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(path), chromedp.DisableGPU, chromedp.Flag("no-sandbox", os.Geteuid() == 0),
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		chromedp.Flag("hide-scrollbars", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"), chromedp.WSURLReadTimeout(browserTimeout))
	ctx, stopBrowser := chromedp.NewExecAllocator(context.WithoutCancel(t.Context()), options...)
	t.Cleanup(stopBrowser)
	ctx, closeTab := chromedp.NewContext(ctx)
	t.Cleanup(closeTab)

	browser := &tab{t: t, ctx: ctx}
	routes := http.NewServeMux()
	routes.Handle("/", Handler())
	routes.HandleFunc("/status.json", func(w http.ResponseWriter, _ *http.Request) {
		browser.frozen.RLock()
		defer browser.frozen.RUnlock()
		if report := browser.report.Load(); report != nil {
			_, _ = w.Write(*report)
		} else {
			w.WriteHeader(http.StatusBadGateway)
		}
	})
	server := httptest.NewServer(http.StripPrefix("/proxy", routes))
	t.Cleanup(server.Close)
	browser.address = server.URL + "/proxy/status"
	browser.do(chromedp.EmulateViewport(1100, 600))
	return browser
}

func (browser *tab) serve(report status.Report) {
	text, err := json.Marshal(report)
	require.NoError(browser.t, err)
	browser.report.Store(&text)
}

func (browser *tab) do(steps ...chromedp.Action[chromedp.Void]) {
	browser.t.Helper()
	require.NoError(browser.t, chromedp.Do(browser.ctx, steps...))
}

func (browser *tab) await(condition string) {
	browser.t.Helper()
	err := chromedp.Do(browser.ctx, chromedp.Poll[chromedp.Void](condition,
		chromedp.WithPollingInterval(50*time.Millisecond), chromedp.WithPollingTimeout(browserTimeout)))
	require.NoError(browser.t, err, condition)
}

func (browser *tab) awaitText(text string) {
	browser.t.Helper()
	browser.await(fmt.Sprintf("document.body.innerText.includes(%q)", text))
}

func eval[T any](browser *tab, expression string) T {
	browser.t.Helper()
	value, err := chromedp.Run(browser.ctx, chromedp.Evaluate[T](expression))
	require.NoError(browser.t, err, expression)
	return value
}

func (browser *tab) count(selector string) int {
	browser.t.Helper()
	return eval[int](browser, fmt.Sprintf("document.querySelectorAll(%q).length", selector))
}

func (browser *tab) emulate(feature, value string) {
	browser.t.Helper()
	_, err := chromedp.Call(browser.ctx, emulation.SetEmulatedMedia,
		emulation.SetEmulatedMediaParams{Features: []*emulation.MediaFeature{{Name: feature, Value: value}}})
	require.NoError(browser.t, err)
}

// checkLayout checks that the page does not scroll sideways, and saves a screenshot if -screenshots is set.
func (browser *tab) checkLayout(name string, picture chromedp.Action[[]byte]) {
	browser.t.Helper()
	require.True(browser.t, eval[bool](browser, "document.documentElement.scrollWidth <= innerWidth"),
		"%s scrolls sideways", name)
	if *screenshots != "" {
		data, err := chromedp.Run(browser.ctx, picture)
		require.NoError(browser.t, err)
		require.NoError(browser.t, os.WriteFile(filepath.Join(*screenshots, name+".png"), data, 0o600))
	}
}

func TestInChromium(t *testing.T) {
	browser := open(t)
	for _, test := range []struct {
		name string
		run  func(*tab)
	}{
		{"the page shows a report and its updates", showsAndUpdatesReport},
		{"the page is readable in light, in dark and without colour", isReadableInEveryScheme},
		{"the page says when its report is old", saysWhenTheReportIsOld},
		{"the page puts trouble first", putsTroubleFirst},
		{"a group can be found and linked to", findsAndLinksGroups},
		{"the keyboard reaches every pod, and keeps its focus", worksByKeyboard},
		{"an older browser gets the page, or a word about itself", worksWithoutRecentBuiltIns},
		{"the page shows what a RolloutGroup adds", showsRolloutGroups},
		{"text from the cluster stays text", escapesClusterText},
		{"the page stays usable with 100 groups of 3 x 200 pods", handlesManyGroups},
	} {
		t.Run(test.name, func(t *testing.T) {
			browser.t = t
			test.run(browser)
		})
	}
}

func showsAndUpdatesReport(browser *tab) {
	report := statustest.Report()
	browser.serve(report)
	browser.do(chromedp.Navigate(browser.address + "/"))
	browser.awaitText("is in CrashLoopBackOff")
	require.Equal(browser.t, []string{"prod/ingester", "prod/store-gateway", "prod/compactor"},
		eval[[]string](browser, `[...document.querySelectorAll("h2")].map((h) => h.innerText)`))
	require.Equal(browser.t, "1 Blocked · Echelon", eval[string](browser, "document.title"))
	require.Equal(browser.t, 1, browser.count("main .pod.Failing"))
	require.Regexp(browser.t, `ends in 4[12]m`, eval[string](browser, "document.body.innerText"),
		"the countdown goes by the operator's clock")
	require.Empty(browser.t, eval[[]string](browser,
		`performance.getEntriesByType("resource").map((r) => r.name).filter((name) => !name.startsWith(location.href))`))

	browser.do(chromedp.Click(chromedp.CSS("details.Settled summary")))
	browser.await(`!document.querySelector("details.Settled .body")`)
	browser.report.Store(nil)
	browser.awaitText("The operator does not answer (HTTP 502). This is the cluster as it was")
	require.Equal(browser.t, 3, browser.count("details"))

	report.Groups = slices.DeleteFunc(report.Groups, func(g status.Group) bool { return g.State == status.Blocked })
	report.Warnings = []string{"It runs with -dry-run."}
	browser.serve(report)
	browser.awaitText("It runs with -dry-run.")
	require.NotContains(browser.t, eval[string](browser, "document.body.innerText"), "does not answer")
	require.Equal(browser.t, 2, browser.count("details"))
	require.Equal(browser.t, 1, browser.count("details.Settled:not([open]) summary:focus"),
		"an update keeps the focus, and what was closed")

	browser.serve(status.NewReport(nil, report.Time))
	browser.awaitText("No StatefulSet has the label")
}

func isReadableInEveryScheme(browser *tab) {
	browser.serve(statustest.Report())
	browser.do(chromedp.Navigate(browser.address))
	browser.awaitText("is in CrashLoopBackOff")
	backgrounds := map[string]bool{}
	for _, scheme := range []string{"light", "dark"} {
		browser.emulate("prefers-color-scheme", scheme)
		backgrounds[eval[string](browser, "getComputedStyle(document.body).backgroundColor")] = true
		browser.checkLayout(scheme, chromedp.FullScreenshot(100))
	}
	require.Len(browser.t, backgrounds, 2)

	browser.emulate("forced-colors", "active")
	shapes := eval[[]string](browser, `[...document.querySelectorAll("#legend .pod")].map((pod) => {
		const style = getComputedStyle(pod);
		return [style.borderStyle, style.backgroundColor === style.borderColor,
			getComputedStyle(pod, "::before").content].join();
	})`)
	require.Len(browser.t, slices.Compact(slices.Sorted(slices.Values(shapes))), 7,
		"no two kinds of pod differ in colour alone: %q", shapes)
	browser.checkLayout("no-colour", chromedp.FullScreenshot(100))

	browser.emulate("prefers-color-scheme", "light")
	browser.do(chromedp.EmulateViewport(390, 700))
	browser.checkLayout("phone", chromedp.FullScreenshot(100))
	browser.do(chromedp.EmulateViewport(1100, 600))
}

func showsRolloutGroups(browser *tab) {
	browser.serve(status.NewReport([]status.Group{statustest.Quorum(), statustest.WithoutZones()}, gt.Now))
	browser.do(chromedp.Navigate(browser.address + "?filter=rolloutgroup"))
	browser.awaitText("RolloutGroup db")
	text := eval[string](browser, "document.body.innerText")
	for _, part := range []string{
		"Quorum: 4 of 5 voters up; the majority is 3", "Zones: by " + gt.TopologyKey, "a: etcd-0, etcd-3",
		"etcd-4 is not Ready, in zone b", "Checks: safeToStop (http, from peers), isLeader (query), stepDown (exec)",
		"Leader: etcd-1", "the annotation desired-replicas asks for 7", "RolloutGroup kafka", "NoWorkloads\n",
	} {
		require.Contains(browser.t, text, part)
	}
	browser.checkLayout("rolloutgroups", chromedp.FullScreenshot(100))
}

func escapesClusterText(browser *tab) {
	const markup = `"><img src=x onerror=alert(1)><b id=made>`
	text, err := json.Marshal(status.NewReport(append(statustest.Report().Groups, statustest.Quorum()), gt.Now))
	require.NoError(browser.t, err)
	quoted, err := json.Marshal(markup + strings.Repeat("x", 300))
	require.NoError(browser.t, err)
	inner := string(quoted[1 : len(quoted)-1])
	replacer := strings.NewReplacer("ingester", inner, "CrashLoopBackOff", inner,
		"store-gateway", "b"+inner, "prod", inner, "etcd", inner, gt.TopologyKey, inner)
	hostile := []byte(replacer.Replace(string(text)))
	browser.report.Store(&hostile)
	browser.do(chromedp.Navigate(browser.address + "?filter=%22%3E%3Cimg"))
	browser.awaitText(markup)
	require.Zero(browser.t, browser.count("img, #made"))
	require.Equal(browser.t, `"><img`, eval[string](browser, `document.getElementById("filter").value`))
	browser.checkLayout("markup", chromedp.CaptureScreenshot())
}

func handlesManyGroups(browser *tab) {
	var groups []status.Group
	for i := range 100 {
		a, b, c := statustest.Zones(fmt.Sprint("tenant-", i), 200)
		if i%10 == 0 {
			a = a.Released().Pods(gt.Updated)
			b = statustest.Span(statustest.Span(b.Released(), 0, 120, gt.Updated), 90, 120, gt.Crashing)
			c = c.Released()
		}
		groups = append(groups, statustest.Assess(statustest.Asks(200), a, b, c))
	}
	browser.serve(status.NewReport(groups, gt.Now))
	browser.do(chromedp.Navigate(browser.address))
	browser.awaitText("90 Settled")
	require.Equal(browser.t, 100, browser.count("details"))
	require.Equal(browser.t, 8*600, browser.count("main .pod"), "only the first groups in trouble are open")
	browser.checkLayout("large", chromedp.CaptureScreenshot())

	browser.do(chromedp.SendKeys(chromedp.CSS("#filter"), "Settled"))
	browser.await(`document.querySelectorAll("details").length === 90`)
	browser.checkLayout("list", chromedp.CaptureScreenshot())
	browser.do(chromedp.Click(chromedp.CSS("details:last-child summary")))
	browser.await(`document.querySelectorAll("main .pod").length === 600`)
	require.Equal(browser.t, "?filter=Settled", eval[string](browser, "location.search"))
}

func TestHandlerServesOnlyThePage(t *testing.T) {
	for request, want := range map[string]int{
		"GET /status": http.StatusOK, "HEAD /status/page.js": http.StatusOK, "POST /status": http.StatusMethodNotAllowed,
		"GET /": http.StatusFound, "GET /other": http.StatusNotFound,
		"GET /status/assets/": http.StatusNotFound, "GET /status/page.go": http.StatusNotFound,
	} {
		method, path, _ := strings.Cut(request, " ")
		reply := httptest.NewRecorder()
		Handler().ServeHTTP(reply, httptest.NewRequestWithContext(t.Context(), method, path, http.NoBody))
		require.Equal(t, want, reply.Code, request)
		if want == http.StatusOK {
			require.Contains(t, reply.Header().Get("Content-Security-Policy"), "default-src 'none'")
		}
	}
}
