package lint

import (
	"cmp"
	"context"
	"slices"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/ptr"

	"echelon.dev/echelon/internal/config"
	"echelon.dev/echelon/internal/display"
	"echelon.dev/echelon/internal/settings"
	"echelon.dev/echelon/internal/workload"
)

// growRoute is the path at which the operator accepts a larger claim template. It does so at prepareRoute too.
const growRoute = "/admission/grow-volumes"

var kindStorageClass = schema.GroupKind{Group: storagev1.GroupName, Kind: "StorageClass"}

func (s statefulSet) growsVolumes() bool { return len(s.VolumeSizes) > 0 || s.GrowVolumes }

// checkVolumes finds what keeps volumes from growing, apart from mistakes in the settings and missing permissions.
func (l *Linter) checkVolumes(ctx context.Context, n *namespace) {
	l.checkCopies(ctx, n)
	if !n.hasSet(statefulSet.growsVolumes) {
		return
	}
	l.readStorageClasses(ctx)
	_, knowable := l.actingFor(n)
	for _, set := range n.sets.sorted() {
		for _, template := range set.object.raw.Spec.ClaimTemplates {
			_, asked := set.object.VolumeSizes.Of(template.Name)
			class, known := l.classOf(template)
			if (asked || set.object.GrowVolumes) && known && !ptr.Deref(class.AllowVolumeExpansion, false) {
				// Claims that exist may have been made when another class was the default.
				l.report(errorIf(asked && template.Spec.StorageClassName != nil), CheckClaim, set.Origin,
					"the claims of the template %s cannot grow, because StorageClass %s lacks allowVolumeExpansion: true; "+
						"set that, if its driver can expand volumes", display.Truncate(template.Name), display.Truncate(class.Name))
			}
		}
		if set.object.GrowVolumes && knowable && !n.unlisted[kindMutating.Kind] && !l.sendsTemplates(ctx, n, set.object) {
			l.report(Warning, CheckWebhook, set.Origin, "%s is not in effect, because a webhook that calls %s for this "+
				"namespace %s, so the API server refuses a larger claim template; set the chart's volumes.grow",
				settings.KeyGrowVolumes, growRoute, l.notFoundText())
		}
	}
}

// sendsTemplates reports whether an edit of the StatefulSet's claim templates reaches the operator. The conditions on
// an entry for prepareRoute are about replicas, so only one without any counts.
func (l *Linter) sendsTemplates(ctx context.Context, n *namespace, set statefulSet) bool {
	var entries []routeEntry
	for _, configuration := range l.webhooks.sorted() {
		for _, webhook := range configuration.object.Webhooks {
			route := pathOf(webhook.ClientConfig)
			if (route == growRoute || (route == prepareRoute && len(webhook.MatchConditions) == 0)) &&
				configuration.Kind == kindMutating.Kind && l.maySelect(ctx, webhook.NamespaceSelector, n) {
				entries = append(entries, routeEntry{configuration.Origin, webhook})
			}
		}
	}
	_, found := entrySending(entries, admissionv1.Update, set)
	return found
}

func (l *Linter) readStorageClasses(ctx context.Context) {
	if l.live == nil || l.storageClasses != nil {
		return
	}
	l.storageClasses = named[storagev1.StorageClass]{}
	origin := Origin{Kind: kindStorageClass.Kind}
	classes, err := l.live.Dynamic.Resource(resourceOf(kindStorageClass)).List(ctx, metav1.ListOptions{})
	if err != nil {
		l.report(Warning, CheckClaim, origin, "not checked: %v", err)
		return
	}
	for i := range classes.Items {
		origin.Name = classes.Items[i].GetName()
		decodeAndPut(l, &l.storageClasses, origin.Name, &classes.Items[i], origin)
	}
}

// classOf returns the class that a template names, or else the default one.
func (l *Linter) classOf(template corev1.PersistentVolumeClaim) (storagev1.StorageClass, bool) {
	for _, class := range l.storageClasses.sorted() {
		isDefault := class.object.Annotations["storageclass.kubernetes.io/is-default-class"] == "true"
		if name := template.Spec.StorageClassName; (name == nil && isDefault) || (name != nil && *name == class.Name) {
			return class.object, true
		}
	}
	return storagev1.StorageClass{}, false
}

// checkCopies finds the stored copies of StatefulSets that do not exist.
func (l *Linter) checkCopies(ctx context.Context, n *namespace) {
	if l.live == nil || n.name == "" {
		return
	}
	holders, err := l.live.Core.ConfigMaps(n.name).List(ctx, metav1.ListOptions{LabelSelector: workload.CopyLabel})
	if err != nil {
		if n.hasSet(func(s statefulSet) bool { return s.GrowVolumes }) {
			l.report(Warning, CheckClaim, Origin{Namespace: n.name, Kind: kindConfigMap.Kind}, "not checked: %v", err)
		}
		return
	}
	for _, holder := range holders.Items {
		if zone := workload.ZoneOfCopy(holder.Name); !slices.Contains(n.sets.names(), zone) {
			l.report(Warning, CheckClaim, Origin{Namespace: n.name, Kind: kindConfigMap.Kind, Name: holder.Name},
				"it holds a copy of %s, which does not exist. The operator creates that while one of its pods is left; "+
					"otherwise apply its manifest again, or delete this ConfigMap", workload.Describe(zone))
		}
	}
}

func requirementsOfVolumes(n *namespace, flags *config.Config) []requirement {
	const outdated = "claim templates keep their old size"
	verbs, home := "list watch patch", cmp.Or(flags.Kubernetes.Home, n.name)
	if flags.DryRun {
		verbs = "list watch"
	}
	asks := n.hasSet(func(s statefulSet) bool { return len(s.VolumeSizes) > 0 })
	recreates := !flags.DryRun && n.hasSet(func(s statefulSet) bool { return s.GrowVolumes })
	signs := recreates && flags.ApprovalKeySecret != ""
	return []requirement{
		{on(verbs, "persistentvolumeclaims", n.name, ""), errorIf(asks), "no volume grows",
			n.hasSet(statefulSet.growsVolumes)},
		{on("create delete", workload.StatefulSets.String(), n.name, ""), Warning, outdated, recreates},
		{on("create", "secrets", home, ""), Warning, outdated, signs},
		{on("get", "secrets", home, flags.ApprovalKeySecret), Warning, outdated, signs},
	}
}
