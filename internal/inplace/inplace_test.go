package inplace_test

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"echelon.dev/echelon/internal/inplace"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/workload"
	gt "echelon.dev/echelon/test/grouptest"
)

type edit = func(*corev1.PodTemplateSpec)

func template(edits ...edit) *corev1.PodTemplateSpec {
	t := &corev1.PodTemplateSpec{Spec: corev1.PodSpec{
		InitContainers: []corev1.Container{
			{Name: "migrate", Image: "migrate:1"},
			{Name: "proxy", Image: "proxy:1", RestartPolicy: new(corev1.ContainerRestartPolicyAlways)},
		},
		Containers: []corev1.Container{{Name: "app", Image: "app:1", Resources: corev1.ResourceRequirements{
			Requests: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("1")},
			Limits:   corev1.ResourceList{corev1.ResourceMemory: resource.MustParse("1Gi")},
		}}},
	}}
	for _, apply := range edits {
		apply(t)
	}
	return t
}

func app(apply func(*corev1.Container)) edit {
	return func(t *corev1.PodTemplateSpec) { apply(&t.Spec.Containers[0]) }
}

func image(container, name string) edit {
	return func(t *corev1.PodTemplateSpec) { workload.ContainerNamed(&t.Spec, container).Image = name }
}

func limit(name corev1.ResourceName, amount string) edit {
	return app(func(c *corev1.Container) { c.Resources.Limits[name] = resource.MustParse(amount) })
}

func memory(amount string) edit { return limit(corev1.ResourceMemory, amount) }

func cpu(amount string) edit {
	return app(func(c *corev1.Container) { c.Resources.Requests[corev1.ResourceCPU] = resource.MustParse(amount) })
}

var restartForMemory = app(func(c *corev1.Container) {
	c.ResizePolicy = []corev1.ContainerResizePolicy{
		{ResourceName: corev1.ResourceMemory, RestartPolicy: corev1.RestartContainer},
	}
})

func TestWhichWayAChangeGoes(t *testing.T) {
	const resize, disrupt = "resize", "disrupt"
	memoryLimit := &corev1.ResourceFieldSelector{ContainerName: "app", Resource: "limits.memory"}
	heapFromLimit := app(func(c *corev1.Container) {
		c.Env = []corev1.EnvVar{{Name: "GOMEMLIMIT", ValueFrom: &corev1.EnvVarSource{ResourceFieldRef: memoryLimit}}}
	})
	limitInFile := func(t *corev1.PodTemplateSpec) {
		t.Spec.Volumes = []corev1.Volume{{VolumeSource: corev1.VolumeSource{DownwardAPI: &corev1.DownwardAPIVolumeSource{
			Items: []corev1.DownwardAPIVolumeFile{{ResourceFieldRef: memoryLimit}},
		}}}}
	}
	alone := func(t *corev1.PodTemplateSpec) { t.Spec.InitContainers = nil }
	nothing := func(*corev1.PodTemplateSpec) {}
	for name, tc := range map[string]struct {
		both, change edit
		allowed      settings.InPlace
		want         string
	}{
		"more memory":                        {nothing, memory("2Gi"), "", resize},
		"less CPU":                           {nothing, cpu("500m"), "", resize},
		"the same amount in other words":     {restartForMemory, memory("1024Mi"), "", resize},
		"a first CPU limit":                  {nothing, limit(corev1.ResourceCPU, "2"), "", resize},
		"a lower memory limit":               {nothing, memory("512Mi"), "", disrupt},
		"a resize that restarts":             {restartForMemory, memory("2Gi"), "", disrupt},
		"another resource than the policy's": {restartForMemory, cpu("2"), "", resize},
		"an image":                           {nothing, image("app", "app:2"), "", disrupt},
		"a sidecar's image":                  {nothing, image("proxy", "proxy:2"), "", disrupt},
		"an init container's image":          {nothing, image("migrate", "migrate:2"), "", "runs only in a new pod"},
		"an image that is not allowed":       {nothing, image("app", "app:2"), "resources", "allows only resources"},
		"memory that is not allowed":         {nothing, memory("2Gi"), "images", "allows only images"},
		"a limit in the environment":         {heapFromLimit, memory("2Gi"), "", "resourceFieldRef"},
		"a limit in a file":                  {limitInFile, memory("2Gi"), "", "resourceFieldRef"},
		"another value than is read":         {heapFromLimit, cpu("2"), "", resize},
		"another QoS class":                  {alone, limit(corev1.ResourceCPU, "1"), "", "from Burstable to Guaranteed"},
		"a removed request": {
			nothing, app(func(c *corev1.Container) { c.Resources.Requests = nil }), "", "requests.cpu of container app is rem"},
		"ephemeral storage": {
			nothing, limit(corev1.ResourceEphemeralStorage, "1Gi"), "", "spec.containers[app].resources has changed"},
		"an argument": {
			nothing, app(func(c *corev1.Container) { c.Args = []string{"-v"} }), "", "spec.containers[app].args has changed"},
		"a checksum": {
			nothing, func(t *corev1.PodTemplateSpec) { t.Annotations = map[string]string{"checksum": "1"} }, "",
			"metadata.annotations has changed"},
		"a renamed container": {
			nothing, app(func(c *corev1.Container) { c.Name = "other" }), "", "spec.containers[app].name has changed"},
		"a removed container": {nothing, alone, "", "spec.initContainers has changed"},
	} {
		t.Run(name, func(t *testing.T) {
			from, to := template(tc.both), template(tc.both, tc.change)
			change, err := inplace.Compare(from, to, cmp.Or(tc.allowed, settings.InPlaceBoth))
			require.Equal(t, template(tc.both), from, "the input is not changed")
			if tc.want == resize || tc.want == disrupt {
				require.NoError(t, err)
				require.Equal(t, tc.want == disrupt, change.Disrupts)
				return
			}
			require.ErrorAs(t, err, new(workload.NotInPlaceError))
			require.ErrorContains(t, err, tc.want)
		})
	}
}

// podOf returns a running pod, with the defaults that the API server gives one.
func podOf(t *corev1.PodTemplateSpec) *corev1.Pod {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{UID: "uid", Annotations: map[string]string{}}, Spec: t.Spec}
	resources := pod.Spec.Containers[0].Resources
	resources.Requests[corev1.ResourceMemory] = resources.Limits[corev1.ResourceMemory]
	pod.Status.ContainerStatuses = []corev1.ContainerStatus{{
		Name: "app", ContainerID: "0", Image: pod.Spec.Containers[0].Image, Ready: true, Resources: resources.DeepCopy(),
		State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{}},
	}}
	return pod
}

func record(t *testing.T, pod *corev1.Pod, r workload.UpdateRecord) {
	t.Helper()
	text, err := json.Marshal(r)
	require.NoError(t, err)
	pod.Annotations[settings.KeyUpdate] = string(text)
}

func patch(pod *corev1.Pod, spec inplace.Spec) {
	for _, change := range slices.Concat(spec.Containers, spec.InitContainers) {
		c := workload.ContainerNamed(&pod.Spec, change.Name)
		c.Image = cmp.Or(change.Image, c.Image)
		maps.Copy(c.Resources.Requests, change.Resources.Requests)
		maps.Copy(c.Resources.Limits, change.Resources.Limits)
	}
}

// syncKubelet applies the spec, and reports whether the container restarts for it.
func syncKubelet(pod *corev1.Pod) (restarts bool) {
	c, status := pod.Spec.Containers[0], &pod.Status.ContainerStatuses[0]
	newMemory := !status.Resources.Limits.Memory().Equal(*c.Resources.Limits.Memory())
	restarts = status.Image != c.Image || (newMemory && len(c.ResizePolicy) > 0)
	if restarts {
		status.ContainerID += "+"
	}
	status.Image, status.Resources = c.Image, c.Resources.DeepCopy()
	return restarts
}

func TestAStepLeavesOtherValuesOfThePodAlone(t *testing.T) {
	target := inplace.Target{Revision: "new", From: template(), To: template(memory("2Gi")), Allowed: settings.InPlaceBoth}
	step, err := inplace.NextStep(podOf(template(cpu("3"), image("app", "mirror/app:1"))), target, gt.Now)
	require.NoError(t, err)
	text, err := json.Marshal(step.Resources)
	require.NoError(t, err)
	require.JSONEq(t,
		`{"containers": [{"name": "app", "resources": {"limits": {"memory": "2Gi"}, "requests": {"memory": "2Gi"}}}]}`,
		string(text))
	require.True(t, step.Images.IsZero() && step.Record.Last && !step.Record.Disrupts)

	step, err = inplace.NextStep(podOf(template(restartForMemory)), target, gt.Now)
	require.NoError(t, err)
	require.True(t, step.Record.Disrupts, "the pod's own resize policy counts")

	target.To = template(image("app", "app:2"))
	_, err = inplace.NextStep(podOf(template(image("app", "mirror/app:1"))), target, gt.Now)
	require.ErrorContains(t, err, "runs mirror/app:1, and not the image of its template")
}

func TestAPodEndsOnTheLastTemplateWhateverInterruptsItsUpdate(t *testing.T) {
	for r := range gt.Seeds(t, 2000) {
		policy := gt.Pick(r, restartForMemory, cpu("1"))
		random := func() *corev1.PodTemplateSpec {
			return template(policy, memory(gt.Pick(r, "1Gi", "2Gi", "3Gi")), cpu(gt.Pick(r, "1", "2")),
				image("app", gt.Pick(r, "app:1", "app:2")))
		}
		target := inplace.Target{Revision: "0", From: random(), To: random(), Allowed: settings.InPlaceBoth}
		pod := podOf(target.From.DeepCopy())
		for round := 0; ; round++ {
			require.Less(t, round, 10)
			troubled := round < 6
			if troubled && r.IntN(3) == 0 {
				target.Revision, target.To = target.Revision+"+", random()
			}
			step, err := inplace.NextStep(pod, target, gt.Now)
			require.NoError(t, err)
			record(t, pod, step.Record)
			patch(pod, step.Images)
			if !troubled || r.IntN(3) > 0 { // The operator may crash between its writes.
				patch(pod, step.Resources)
			}
			before := workload.UpdateOf(pod)
			if syncKubelet(pod) {
				require.True(t, before.TakesDown(), "a pod counts as down before its container restarts")
				require.False(t, before.InForce)
			}
			u := workload.UpdateOf(pod)
			if u.Sent && u.InForce && u.Last {
				break
			}
			if u.Sent {
				require.True(t, u.InForce)
				u.Finished, u.Disrupts, u.Restarts = true, false, nil
				record(t, pod, u.UpdateRecord)
			}
		}
		require.Equal(t, workload.ValuesOf(&podOf(target.To).Spec.Containers[0]), workload.ValuesOf(&pod.Spec.Containers[0]))
	}
}

func TestWhenTheKubeletHasMadeAChange(t *testing.T) {
	pending := func(why string, ago time.Duration, generation int64) func(*corev1.Pod) {
		return func(pod *corev1.Pod) {
			pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodResizePending, Status: corev1.ConditionTrue,
				Reason: why, LastTransitionTime: metav1.NewTime(gt.Ago(ago)), ObservedGeneration: generation}}
		}
	}
	applied := func(then func(*corev1.Pod)) func(*corev1.Pod) {
		return func(pod *corev1.Pod) {
			syncKubelet(pod)
			then(pod)
		}
	}
	status := func(apply func(*corev1.ContainerStatus)) func(*corev1.Pod) {
		return func(pod *corev1.Pod) { apply(&pod.Status.ContainerStatuses[0]) }
	}
	const waits, inForce = "waits", "in force"
	nothing, newImage := func(*corev1.Pod) {}, image("app", "app:2")
	for name, tc := range map[string]struct {
		change  edit
		age     time.Duration
		kubelet func(*corev1.Pod)
		want    string
	}{
		"no condition is there yet":    {memory("2Gi"), 0, nothing, waits},
		"the status has the resources": {memory("2Gi"), 2 * time.Hour, applied(nothing), inForce},
		"the status is of an older generation": {
			memory("2Gi"), 0, applied(func(pod *corev1.Pod) { pod.Status.ObservedGeneration = 1 }), waits},
		"deferred for a while":         {memory("2Gi"), 0, pending("Deferred", 299*time.Second, 2), waits},
		"deferred for five minutes":    {memory("2Gi"), 0, pending("Deferred", 5*time.Minute, 2), "deferred"},
		"infeasible":                   {memory("2Gi"), 0, pending("Infeasible", 0, 0), "infeasible"},
		"an earlier one is infeasible": {memory("2Gi"), 0, pending("Infeasible", 0, 1), waits},
		"unfinished after an hour":     {memory("2Gi"), time.Hour, nothing, "within 1h"},
		"the old container has the new image's name": {
			newImage, 0, status(func(s *corev1.ContainerStatus) { s.Image = "app:2" }), waits},
		"a new container has another name for the image": {
			newImage, 0, status(func(s *corev1.ContainerStatus) { s.ContainerID = "1" }), inForce},
		"the image is being pulled": {
			newImage, 0, status(func(s *corev1.ContainerStatus) { s.ContainerID, s.State.Running = "", nil }), waits},
	} {
		t.Run(name, func(t *testing.T) {
			pod := podOf(template())
			target := inplace.Target{Revision: "new", From: template(), To: template(tc.change), Allowed: settings.InPlaceBoth}
			step, err := inplace.NextStep(pod, target, gt.Ago(tc.age))
			require.NoError(t, err)
			record(t, pod, step.Record)
			patch(pod, step.Images)
			patch(pod, step.Resources)
			pod.Generation = 2
			tc.kubelet(pod)
			u := workload.UpdateOf(pod)
			require.Equal(t, tc.want == inForce, u.InForce)
			if tc.want == waits || tc.want == inForce {
				require.Empty(t, u.GivenUp(gt.Now))
			} else {
				require.Contains(t, u.GivenUp(gt.Now), tc.want)
			}
			pod.UID = "a copy"
			require.Nil(t, workload.UpdateOf(pod))
		})
	}
}
