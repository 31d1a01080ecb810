package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"echelon.dev/echelon/internal/cli"
	"echelon.dev/echelon/internal/display"
	"echelon.dev/echelon/internal/ledger"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/settings"
	bed "echelon.dev/echelon/test/testbed"
)

func TestADelayIsServedInFullAcrossARestart(t *testing.T) {
	n := namespace(t)
	const delay = 8 * time.Second
	ref := n.Template("db", 3)
	zone := bed.Zones{n.Zone("db", "a", 3, bed.Mirror(ref), bed.Delay(delay.String()), bed.Start(8))}.Settled()
	operator := n.Start("-reconcile.interval=1h")

	ref.Scale(1)
	bed.Await(t, "the leaving pods are prepared", n.App.Has(bed.PathDelay, zone[0].Pod(10), zone[0].Pod(9)))
	began := n.App.Since(zone[0].Pod(10), bed.PathDelay)
	operator.Kill()
	ref.Scale(2)
	operator.Launch()
	bed.Await(t, "the pod that stays is back in service", n.App.Has(bed.PathDelay, zone[0].Pod(10)))
	bed.Await(t, "the zone shrinks", zone.At(2))
	require.GreaterOrEqual(t, time.Since(began), delay)
	require.Equal(t, began, n.App.Since(zone[0].Pod(10), bed.PathDelay), "the delay did not start again")

	last := n.App.Calls()[len(n.App.Calls())-1]
	require.Equal(t, last.Pod+".db."+n.Name+".svc.cluster.local.:8080", last.Host)
	require.Equal(t, n.Name, last.Header.Get("X-Cluster"))
}

// Only the ledger tells a new process that its predecessor's write may still remove the pod.
func TestNoDelayIsCancelledWhileTheLedgerIsOutOfReach(t *testing.T) {
	n := namespace(t)
	ref := n.Template("db", 2)
	zone := bed.Zones{n.Zone("db", "a", 3, bed.Mirror(ref), bed.Delay("1d"))}.Settled()
	operator := n.Start()
	prepared := n.App.Has(bed.PathDelay, zone[0].Pod(2))
	bed.Await(t, "the leaving pod is prepared", prepared)
	operator.Kill()

	ref.Scale(4)
	operator.Inject(func(r bed.Request) bed.Fault {
		if strings.Contains(r.Path, "/configmaps") {
			return bed.Refuse
		}
		return bed.Deliver
	})
	operator.Launch()
	bed.Await(t, "the zone grows", zone.At(4))
	bed.Hold(t, 2*time.Second, "the pod stays prepared", prepared)
	operator.Inject(nil)
	bed.Await(t, "it is back in service", n.App.Has(bed.PathDelay))
}

func TestADelayEndsPodByPod(t *testing.T) {
	n := namespace(t)
	ref := n.Template("db", 1)
	zone := bed.Zones{n.Zone("db", "a", 4, bed.Mirror(ref), bed.Delay("1d"))}.Settled()
	// A timestamp from before the zone existed would not be believed, so the ledger makes the zone a week old.
	n.Kubectl("create", "configmap", "echelon-db", fmt.Sprintf(
		`--from-literal=ledger.json={"version": 1, "members": [{"kind": %q, "name": %q, "created": %q, "replicas": 4}]}`,
		ledger.KindStatefulSet, zone[0].Name, display.Time(time.Now().AddDate(0, 0, -7))))
	longAgo := fmt.Sprintf(`{"timestamp": %d}`, time.Now().Add(-25*time.Hour).Unix())
	n.App.Intercept(func(c bed.Call, w http.ResponseWriter, r *http.Request) bool {
		return c.Pod != zone[0].Pod(2) && bed.Answer("", http.StatusOK, longAgo)(c, w, r)
	})
	n.Start()
	zone[0].AwaitEvent(reason.DownscaleDelayed, "staying at 3 replicas", zone[0].Pod(2))
	require.Equal(t, 3, zone[0].Replicas(), "pod 1 is due too, but lies below one that is not")
	bed.Await(t, "the status is the real count", ref.Shows(3))

	require.NoError(t, ref.Patch(bed.Nested("metadata.labels.x", "y")))
	n.Kubectl("delete", "replicatemplate", "db")
	zone[0].AwaitEvent(reason.ReferenceUnreadable)
	require.Equal(t, []string{zone[0].Pod(2)}, n.App.Prepared(bed.PathDelay), "an unknown target cancels nothing")
	ref.Create(3)
	bed.Await(t, "a known one does", n.App.Has(bed.PathDelay))
}

func TestEditingADelayOrDecommissionURLLeavesNoPodPrepared(t *testing.T) {
	n := namespace(t)
	ref := n.Template("db", 1)
	const former, edited = "/former", "/edited"
	zones := map[string]*bed.Zone{
		settings.KeyDelayURL: n.Zone("db", "a", 2, bed.Mirror(ref), bed.Delay("1d"),
			bed.Annotation(settings.KeyDelayURL, "http://pod:8080"+former)),
		settings.KeyDecommissionURL: n.Zone("ring", "a", 2, bed.Mirror(ref),
			bed.Annotation(settings.KeyDecommissionURL, "http://pod:8080"+former+"?token=secret")),
	}
	n.App.Intercept(func(c bed.Call, w http.ResponseWriter, _ *http.Request) bool {
		if c.Path == edited {
			w.WriteHeader(http.StatusNotFound)
		} else if c.Method == http.MethodPost && strings.HasPrefix(c.Pod, "ring") {
			w.WriteHeader(http.StatusAccepted)
		}
		return c.Path == edited
	})
	operator := n.Start()
	bed.Await(t, "both pods are leaving", n.App.Has(former, "db-zone-a-1", "ring-zone-a-1"))
	bed.Await(t, "the status names the URL without its query", func() bool {
		_, report := operator.Get("/status.json")
		require.NotContains(t, report, "secret")
		return strings.Contains(report, "8080"+former)
	})
	for key, z := range zones {
		z.Annotate(key, "http://pod:8080"+edited)
	}
	zones[settings.KeyDelayURL].AwaitEvent(reason.PrepareFailed)
	zones[settings.KeyDecommissionURL].AwaitEvent(reason.HookFailed)
	ref.Scale(2)
	bed.Await(t, "both are back in service", n.App.Has(former))
}

func TestABadReplyBlocksOnlyItsOwnDownscale(t *testing.T) {
	n := namespace(t)
	ref := n.Template("db", 1)
	replies := map[string]struct {
		answer bed.Intercept
		says   string
	}{
		"huge":   {bed.Answer("", http.StatusOK, strings.Repeat(" ", 1<<20)+`{"timestamp": 1}`), "larger than 64 KiB"},
		"html":   {bed.Answer("", http.StatusOK, "<html>"), "has no timestamp"},
		"locked": {bed.Answer("", http.StatusConflict, "locked"), "status 409"},
		"slow": {func(_ bed.Call, _ http.ResponseWriter, r *http.Request) bool {
			<-r.Context().Done()
			return true
		}, "no answer in time"},
		"moved": {func(_ bed.Call, w http.ResponseWriter, r *http.Request) bool {
			http.Redirect(w, r, "http://127.0.0.1:1/", http.StatusTemporaryRedirect)
			return true
		}, "only on the same pod"},
	}
	n.App.Intercept(func(c bed.Call, w http.ResponseWriter, r *http.Request) bool {
		reply, bad := replies[strings.Split(c.Pod, "-")[2]]
		return bad && reply.answer(c, w, r)
	})
	zones := map[string]*bed.Zone{}
	for name := range replies {
		zones[name] = n.Zone("db", name, 2, bed.Mirror(ref), bed.Delay("1s"))
	}
	sound := bed.Zones{n.Zone("db", "sound", 2, bed.Mirror(ref), bed.Delay("1s"))}.Settled()
	n.Start("-pods.client-timeout=2s")
	bed.Await(t, "the sound zone shrinks", sound.At(1))
	for name, reply := range replies {
		zones[name].AwaitEvent(reason.PrepareFailed, zones[name].Pod(1), reply.says)
		require.Equal(t, 2, zones[name].Replicas(), name)
	}
	n.App.Intercept(nil)
	for _, zone := range zones {
		bed.Await(t, "it shrinks once its pod answers", bed.Zones{zone}.At(1))
	}
}

func TestAnUnreadableLedgerAllowsOnlyUpscales(t *testing.T) {
	n := namespace(t)
	const newer = `{"version": 99}`
	n.Kubectl("create", "configmap", "echelon-db", "--from-literal=ledger.json="+newer)
	ref := n.Template("db", 2)
	zones := n.Group("db", 1, bed.Mirror(ref))
	n.Start()
	bed.Await(t, "the zones grow", zones.At(2))
	zones.Settled()
	observer := zones.Observe()
	ref.Scale(1)
	zones.Deploy("app:v2")
	zones[0].AwaitEvent(reason.LedgerUnusable, "echelon-db", "format 99")
	bed.Hold(t, 2*time.Second, "no pod goes down", observer.Lost(0))
	require.Equal(t, newer, n.Kubectl("get", "configmap", "echelon-db", `-o=jsonpath={.data.ledger\.json}`))

	n.Kubectl("delete", "configmap", "echelon-db")
	bed.Await(t, "the zones shrink", zones.At(1))
	bed.Await(t, "and roll", zones.On("app:v2"))
}

// With ingest storage the pods of one ordinal share a data partition, which a DELETE to any of them makes active.
func TestAZoneThatIsAStepBehindDoesNotCancelTheDrainOfAnother(t *testing.T) {
	n := namespace(t)
	ref := n.Template("db", 1)
	oneAtATime := bed.Annotation(settings.KeyDownStep, "1")
	ahead := n.Zone("db", "a", 3, bed.Mirror(ref), bed.Delay("1d"), oneAtATime)
	behind := n.Zone("db", "b", 4, bed.Mirror(ref), bed.Delay("1d"), oneAtATime)
	bed.Zones{ahead, behind}.Settled()
	told := func(pod string) func() bool {
		return func() bool {
			return slices.ContainsFunc(n.App.Calls(), func(c bed.Call) bool {
				return c.Pod == pod && c.Method == http.MethodDelete
			})
		}
	}
	n.Start()
	bed.Await(t, "each zone drains its highest pod", n.App.Has(bed.PathDelay, ahead.Pod(2), behind.Pod(3)))
	bed.Await(t, "the pod within the target is told that it stays", told(behind.Pod(0)))
	bed.Hold(t, time.Second, "the pod that leaves later is not", func() bool { return !told(behind.Pod(2))() })

	ref.Scale(3)
	bed.Await(t, "it is told once the target includes it", told(behind.Pod(2)))
	bed.Await(t, "only the pod above the new target drains", n.App.Has(bed.PathDelay, behind.Pod(3)))
}

func TestStatusShowsThePauseBetweenZonesAfterADelay(t *testing.T) {
	n := namespace(t)
	ref := n.Template("db", 1)
	n.Group("db", 2, bed.Mirror(ref), bed.Delay("1s"), bed.Label(settings.KeyZonePause, "12h"))
	n.Start()
	bed.Await(t, "status shows the pause, and no zone as being prepared", func() bool {
		text := plugin(n, cli.ExitYes, "status", "db")
		return strings.Contains(text, string(reason.PauseBetweenZones)) &&
			!strings.Contains(text, string(reason.PreparingPods))
	})
}
