package page

import (
	"fmt"
	"strings"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/require"

	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/status"
	gt "echelon.dev/echelon/test/grouptest"
	"echelon.dev/echelon/test/statustest"
)

func (browser *tab) text() string { return eval[string](browser, "document.body.innerText") }

func (browser *tab) headings() []string {
	return eval[[]string](browser, `[...document.querySelectorAll("h2")].map((h) => h.innerText)`)
}

func (browser *tab) filter(text string) {
	browser.await(fmt.Sprintf(`Object.assign(document.getElementById("filter"), {value: %q})
		.dispatchEvent(new Event("input"))`, text))
}

// checkBothWidths checks the layout on a desktop and on a phone.
func (browser *tab) checkBothWidths(name string) {
	browser.checkLayout(name, chromedp.FullScreenshot(100))
	browser.do(chromedp.EmulateViewport(390, 700))
	browser.checkLayout(name+"-phone", chromedp.FullScreenshot(100))
	require.True(browser.t, eval[bool](browser,
		`[...document.querySelectorAll("summary *")].every((node) => node.scrollWidth <= node.clientWidth)`),
		"no summary is cut off")
	browser.do(chromedp.EmulateViewport(1100, 600))
}

// troubled has a new group whose pods all crash, a settled one with a mistake, and one that min-replicas holds.
func troubled() status.Report {
	crashing, _, _ := statustest.Zones("new", 12)
	mistaken, _, _ := statustest.Zones("typo", 2)
	held, _, _ := statustest.Zones("idle", 2)
	return status.NewReport(append(statustest.Report().Groups,
		statustest.Assess(statustest.Asks(0), crashing.Pods(gt.Crashing, gt.Starting)),
		statustest.Assess(statustest.Asks(0), mistaken.MaxUnavailable("x")),
		statustest.Assess(statustest.Asks(0), held.Mirroring("idle").Annotate(settings.KeyMinReplicas, "2")),
	), gt.Now)
}

func saysWhenTheReportIsOld(browser *tab) {
	browser.serve(status.NewReport(nil, gt.Now).AsOf(time.Time{}, "The operator has not read the cluster yet."))
	browser.do(chromedp.Navigate(strings.TrimSuffix(browser.address, "status")))
	browser.awaitText("has not read the cluster yet")
	require.NotContains(browser.t, browser.text(), "No StatefulSet")

	browser.serve(statustest.Report().AsOf(gt.Ago(3*time.Minute),
		"The operator has had no contact with the API server since 2026-03-04T11:57:00Z: it does not answer."))
	browser.awaitText("cut off from the API server. This is the cluster as it was 3m")
	require.Equal(browser.t, "Out of date · Echelon", eval[string](browser, "document.title"))
	browser.checkBothWidths("cut-off")

	browser.serve(statustest.Report())
	browser.await(`document.getElementById("stale").hidden`)
	browser.frozen.Lock()
	defer browser.frozen.Unlock()
	frozenAt := time.Now()
	browser.awaitText("The operator does not answer. This is the cluster as it was")
	require.Less(browser.t, time.Since(frozenAt), 14*time.Second, "the notice does not wait for the request to time out")
	const clocks = `document.querySelector("progress").value`
	before := eval[float64](browser, clocks)
	browser.await(fmt.Sprintf(`document.getElementById("stale-age").innerText !== %q`,
		eval[string](browser, `document.getElementById("stale-age").innerText`)))
	require.InDelta(browser.t, before, eval[float64](browser, clocks), 0, "countdowns stand still")
	require.True(browser.t, eval[bool](browser, `scrollTo(0, 9999),
		scrollY > 0 && document.getElementById("stale").getBoundingClientRect().top >= 0`), "the notice stays in view")
}

func putsTroubleFirst(browser *tab) {
	browser.serve(troubled())
	browser.do(chromedp.Navigate(browser.address))
	browser.awaitText("Settled with a fault")
	require.Equal(browser.t,
		[]string{"prod/ingester", "prod/new", "prod/typo", "prod/store-gateway", "prod/compactor", "prod/idle"},
		browser.headings())
	text := browser.text()
	require.Contains(browser.t, text, "ReplicaTemplate/idle asks for 0, but min-replicas holds the count at 2")
	require.Contains(browser.t, text, "Likewise in store-gateway-zone-b, store-gateway-zone-c")
	require.Regexp(browser.t, `12 → 9 in 4[12]m\w* or later`, text)
	require.NotRegexp(browser.t, `\dT\d\d:`, text)
	browser.checkBothWidths("trouble")
}

func findsAndLinksGroups(browser *tab) {
	report := troubled()
	browser.serve(report)
	browser.do(chromedp.Navigate(browser.address))
	browser.awaitText("prod/typo")
	browser.do(chromedp.Click(chromedp.CSS("details:first-child summary")))
	browser.filter("CrashLoopBackOff")
	require.Equal(browser.t, []string{"prod/ingester", "prod/new"}, browser.headings())
	browser.filter("store-gateway-zone-b-2")
	require.Contains(browser.t, browser.text(), "store-gateway-zone-b-2 is Ready")
	browser.filter("")
	require.Equal(browser.t, 1, browser.count("details:first-child:not([open])"), "a card stays as the reader left it")

	report.Groups[2].State = status.Stalled
	browser.serve(report)
	browser.filter("blocked")
	browser.awaitText("1 Stalled")
	require.Contains(browser.t, browser.headings(), "prod/ingester")

	browser.filter("typo")
	browser.do(chromedp.Navigate(eval[string](browser, `document.querySelector(".body a").href`)))
	browser.awaitText("Show all groups")
	require.Equal(browser.t, "?group=prod/typo", eval[string](browser, "location.search"))
	require.Equal(browser.t, []string{"prod/typo"}, browser.headings())
	browser.do(chromedp.Navigate(browser.address + "?group=prod/gone"))
	browser.awaitText("The operator knows no group prod/gone.")
}

func worksByKeyboard(browser *tab) {
	const button = "pods/prod/new/new-zone-a"
	report := troubled()
	browser.serve(report)
	browser.do(chromedp.Navigate(browser.address))
	browser.awaitText("and 8 more")
	browser.do(chromedp.SendKeys(chromedp.CSS(fmt.Sprintf("[id=%q]", button)), "\r"))
	browser.awaitText("new-zone-a-11 is in CrashLoopBackOff")

	report.Groups[3].State = status.Stalled
	browser.serve(report)
	browser.awaitText("1 Stalled")
	require.Equal(browser.t, "prod/new", browser.headings()[0])
	require.Equal(browser.t, button, eval[string](browser, "document.activeElement.id"))
	require.Contains(browser.t, browser.text(), "new-zone-a-11 is in CrashLoopBackOff")

	browser.await(`document.querySelector("details:last-child summary").focus(), true`)
	report.Groups[1].State = status.Stalled
	browser.serve(report)
	browser.awaitText("2 Stalled")
	require.Equal(browser.t, 1, browser.count("details:first-child summary:focus"))
}

func worksWithoutRecentBuiltIns(browser *tab) {
	browser.report.Store(nil)
	browser.do(chromedp.Navigate(browser.address))
	browser.awaitText("HTTP 502")
	browser.await(`delete Map.groupBy && delete Object.groupBy && delete AbortSignal.timeout && delete Array.prototype.at`)
	browser.serve(statustest.Report())
	browser.awaitText("is in CrashLoopBackOff")

	browser.await(`delete Array.prototype.findIndex`)
	browser.serve(troubled())
	browser.await(`document.getElementById("stale").innerText.includes("This browser cannot draw the report")`)
}
