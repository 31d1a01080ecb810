// Command demo runs Echelon on a local control plane and tells what happens.
package main

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/stretchr/testify/require"

	"echelon.dev/echelon/internal/display"
	"echelon.dev/echelon/internal/reason"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/status"
	bed "echelon.dev/echelon/test/testbed"
)

func main() {
	keep := flag.Bool("keep", false, "Leave the cluster up until an interrupt.")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	defer stop()
	bed.Main(ctx, func(t bed.T) int {
		d := start(t)
		d.scale()
		d.roll()
		if *keep {
			fmt.Printf("\nThe cluster stays up until Ctrl-C. "+
				"Its status page is http://127.0.0.1:%s/status. In another terminal:\n\n"+
				"  export KUBECONFIG=%s\n  bin/kubectl-echelon status --watch\n  %s get statefulsets,replicatemplates,hpa\n",
				d.operator.Port, d.n.Kubeconfig, bed.Tool(t, "kubectl"))
			<-ctx.Done()
		}
		return 0
	})
}

type demo struct {
	n        *bed.Namespace
	operator *bed.Operator
	zones    bed.Zones
	ref      *bed.Reference

	began  time.Time
	told   int // Events
	counts string
}

func start(t bed.T) *demo {
	fmt.Println("Starting etcd, kube-apiserver and kube-controller-manager on loopback. " +
		"The kubelet and the application are simulated.")
	plane := bed.StartPlane(t)
	plane.Binary = bed.Path("bin", "echelon")
	n := plane.NamedNamespace(t, "default")
	d := &demo{n: n, began: time.Now(), ref: n.Reference(bed.ReplicaTemplate, "ingester"),
		zones: n.Existing("ingester-zone-a", "ingester-zone-b", "ingester-zone-c")}
	n.SetLoad(200)
	n.Kubectl("apply", "-f", bed.Path("testdata", "examples", "zones.yaml"),
		"-f", bed.Path("testdata", "examples", "hpa.yaml"))
	d.operator = n.StartGuarding()
	fmt.Println("\n== Three zones mirror one ReplicaTemplate, which an HPA moves: one pod per zone for every 100 series.")
	d.follow("the zones are up", d.settledAt(2))
	d.showStatus()
	return d
}

func (d *demo) scale() {
	d.chapter("The load rises to 400 series.")
	d.n.SetLoad(400)
	d.follow("the zones grow", d.settledAt(4))

	d.chapter("The load falls to 300. The last pod of each zone is told to drain, and stays for its delay of 15 s.")
	d.n.SetLoad(300)
	d.follow("the delay runs", d.waitsFor(reason.DownscaleDelayed))
	d.showStatus()
	d.follow("the zones shrink", d.settledAt(3))
}

func (d *demo) roll() {
	observer := d.zones.Observe()
	d.chapter("A new image rolls out, one zone at a time and two pods at once.")
	d.zones.Deploy("app:v2")
	d.follow("the rollout completes", d.zones.On("app:v2"))

	d.chapter("The next image crashes. With " + settings.KeyBatches + "=1,100% one pod tries it, and the rollout stops.")
	for _, z := range d.zones {
		z.Annotate(settings.KeyBatches, "1,100%")
	}
	d.zones.Deploy(bed.ImageCrashing)
	d.follow("the rollout stops", d.waitsFor(reason.PodFailing))
	d.showStatus()
	d.chapter("A node drain would take a second zone down now.")
	refusal := d.n.Evict(d.zones[1].Pod(0))
	require.Error(d.n.T, refusal)
	d.say(refusal.Error())

	d.chapter("The fix is deployed. Nobody has to delete the broken pod.")
	d.zones.Deploy("app:v3")
	d.follow("the fix rolls out", func() bool { return d.zones.On("app:v3")() && d.settledAt(3)() })
	d.showStatus()
	damage := observer.Damage()
	fmt.Printf("An observer of the pods saw at most %s down at a time, with %s.\n",
		display.Count(damage.Zones, "zone"), display.Count(damage.Pods, "pod"))
}

func (d *demo) chapter(title string) {
	time.Sleep(3 * time.Second) // time to read
	d.tell()
	fmt.Printf("\n== %s\n", title)
}

func (d *demo) say(text string) { fmt.Printf("%4.0fs  %s\n", time.Since(d.began).Seconds(), text) }

// follow tells what happens until the condition holds.
func (d *demo) follow(what string, holds func() bool) {
	bed.Await(d.n.T, what, func() bool {
		d.tell()
		return holds()
	})
}

// tell prints the counts if they have changed, and the operator's new Events.
func (d *demo) tell() {
	spec, shown := d.ref.Counts()
	counts := fmt.Sprintf("ReplicaTemplate: spec %d, status %d; zones: %v", spec, shown, d.zones.Replicas())
	if counts != d.counts {
		d.counts = counts
		d.say(counts)
	}
	events := d.n.Events()
	for _, event := range events[d.told:] {
		zone := strings.TrimPrefix(event.InvolvedObject.Name, "ingester-")
		d.say(fmt.Sprintf("%s %s: %s", zone, event.Reason, event.Message))
	}
	d.told = len(events)
}

func (d *demo) report() (report status.Report) {
	_, text := d.operator.Get("/status.json")
	require.NoError(d.n.T, json.Unmarshal([]byte(text), &report))
	return report
}

func (d *demo) settledAt(replicas int) func() bool {
	return func() bool {
		groups := d.report().Groups
		return d.zones.At(replicas)() && d.ref.Shows(replicas)() && len(groups) == 1 && groups[0].State == status.Settled
	}
}

func (d *demo) waitsFor(code reason.Code) func() bool {
	return func() bool {
		reasons := d.report().Groups[0].Reasons
		return len(reasons) > 0 && reasons[0].Code == code
	}
}

func (d *demo) showStatus() {
	time.Sleep(time.Second)
	d.tell()
	fmt.Print("\n$ kubectl echelon status ingester\n")
	plugin := exec.CommandContext(d.n.T.Context(), bed.Path("bin", "kubectl-echelon"), "status", "ingester",
		"--kubeconfig="+d.n.Kubeconfig, "--cache-dir="+filepath.Join(d.n.Dir, "cache"))
	plugin.Stdout, plugin.Stderr = os.Stdout, os.Stderr
	require.NoError(d.n.T, plugin.Run())
	fmt.Println()
}
