package simulation

import (
	"context"
	"encoding/json"
	"net/http"
	"path"

	appsv1 "k8s.io/api/apps/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/utils/ptr"
)

// The requests that only the recreation of a StatefulSet makes.

var errExists = apierrors.NewAlreadyExists(appsv1.Resource("statefulsets"), "")

// trustingSigner stands in for the operator's key, since nobody in the model forges a copy.
type trustingSigner struct{}

func (trustingSigner) Sign(context.Context, []byte) (string, error) { return "signed", nil }

func (trustingSigner) Signed(_ context.Context, _ []byte, signature string) (bool, error) {
	return signature == "signed", nil
}

func (c coreClient) ConfigMaps(string) coreclient.ConfigMapInterface {
	return copyClient{configMapClient: configMapClient{c.proc, c.proc.site}}
}

// copyClient takes the methods that configMapClient lacks from a nil interface, one level further down.
type copyClient struct {
	configMapClient
	unserved
}

type unserved struct{ coreclient.ConfigMapInterface }

// export serves the read of a whole StatefulSet as JSON.
func (c setClient) export(r *http.Request) (*http.Response, error) {
	return asResponse(c.Get(r.Context(), path.Base(r.URL.Path), metav1.GetOptions{}))
}

func (c setClient) Delete(ctx context.Context, name string, options metav1.DeleteOptions) error {
	proc, w := c.proc, c.proc.w
	return proc.ask(ctx, &call{kind: apiWrite, verb: "delete statefulset", object: name, serve: func(c *call) {
		z := w.zoneNamed(name)
		store := func(err error) {
			if err == nil {
				err = w.storeSetDeletion(z, options, proc)
			}
			c.reply(err)
		}
		if !w.guardDeletes || z.set.gone {
			store(nil)
			return
		}
		request := deletionReview("no-delete", "statefulsets", z.set.render(0).ObjectMeta)
		raw, err := json.Marshal(options)
		must(err)
		request.request.Resource, request.request.Options.Raw = metav1.GroupVersionResource(z.kind.resource()), raw
		w.review(request, c.sent, store)
	}})
}

func (w *world) storeSetDeletion(z *zone, options metav1.DeleteOptions, by *process) error {
	preconditions := ptr.Deref(options.Preconditions, metav1.Preconditions{})
	version := ptr.Deref(preconditions.ResourceVersion, "")
	if w.without == DeletePrecondition && !z.set.deleting {
		version = ""
	}
	if err := z.set.refuses(version); err != nil {
		return err
	}
	if ptr.Deref(preconditions.UID, z.set.uid) != z.set.uid {
		return errConflict
	}
	orphan := ptr.Deref(options.PropagationPolicy, "") == metav1.DeletePropagationOrphan
	w.checkSetDeletion(z, orphan)
	w.count(by.name, "deletes, to create it again,", z.name)
	w.orphanPods(z, func() { w.createIfLost(z) })
	w.maybeInterfere()
	return nil
}

// create gives the new StatefulSet the replicas and the claim template of the request. For the rest it takes the zone's
// manifest, as though a person who edited that meanwhile had applied it again.
func (c setClient) create(r *http.Request) (*http.Response, error) {
	var sts appsv1.StatefulSet
	must(json.NewDecoder(r.Body).Decode(&sts))
	proc, w, dryRun := c.proc, c.proc.w, r.URL.Query().Has("dryRun")
	size := sizeOf(*sts.Spec.VolumeClaimTemplates[0].Spec.Resources.Requests.Storage())
	verb := "create statefulset"
	if dryRun {
		verb = "try creating statefulset"
	}
	serve := func(c *call) {
		z, uid := w.zoneNamed(sts.Name), w.nextUID()
		renew := func(s *set) {
			s.renew(uid, int(*sts.Spec.Replicas), w.now)
			s.templateSize = size
		}
		w.admitCreation(z, renew, c.sent, func(renew func(*set), err error) {
			switch {
			case err != nil:
			case !z.set.gone:
				err = errExists
			case !dryRun:
				w.checkTemplateSize(z, size)
				w.tally["recreates a StatefulSet"]++
				w.storeCreation(z, proc.name, renew)
			}
			c.reply(err)
		})
	}
	return asResponse(&sts, proc.ask(r.Context(), &call{kind: apiWrite, verb: verb, object: sts.Name, serve: serve}))
}
