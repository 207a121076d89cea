// Package report keeps each namespace's ImageReport, from which those who may read only that namespace learn the state
// of its images.
package report

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/cache"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/coverage"
	"github.com/imagevault/imagevault/internal/imagestate"
	"github.com/imagevault/imagevault/internal/inventory"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/paging"
	"github.com/imagevault/imagevault/webhook/internal/leader"
)

const (
	// interval is the time between passes over the namespaces that have changed, and resyncInterval between those over
	// all. These notice what causes no event, such as a deleted template.
	interval       = 2 * time.Second
	resyncInterval = 5 * time.Minute
	// restPerImage spaces out the writes of a large report, which changes all the time during a backlog.
	restPerImage = 100 * time.Millisecond
	// A namespace also rests for restFactor times as long as it took to survey, up to maxRest. Its pods may change all the
	// time without changing its report.
	restFactor = 50
	maxRest    = 45 * time.Second
	// templatePatience bounds the wait for templates, since one kind may never be readable.
	templatePatience = time.Minute
	// restAfterFailure keeps a namespace whose report is refused, say by a quota, from filling the log.
	restAfterFailure = 30 * time.Second
)

type reporter struct {
	watch *inventory.Watch
	mgr   ctrl.Manager
	log   logr.Logger

	// written is by namespace. It is nil until the existing reports have been listed.
	written  map[string]written
	resyncAt time.Time
	stores   string

	mutex sync.Mutex
	// These stay nil on a replica that does not lead.
	changedNamespaces, changedImages sets.Set[string]
	policiesChanged                  bool
}

// written is what is remembered of a report. Its content is a hash, or empty if the last write failed.
type written struct {
	content        string
	at, restsUntil time.Time
}

// Setup adds the reporter, which runs on the leader.
func Setup(mgr ctrl.Manager, watch *inventory.Watch) error {
	r := &reporter{watch: watch, mgr: mgr, log: mgr.GetLogger().WithName("report")}
	watch.OnPolicies(func() { r.note(func() { r.policiesChanged = true }) })
	watch.OnTemplate(func(template *inventory.Template) { r.noteNamespace(template.Namespace) })
	return errors.Join(
		watch.OnPod(func(old, current *inventory.Pod) { r.noteNamespace(cmp.Or(current, old).Namespace) }),
		watch.OnNamespace(func(old, current *inventory.Namespace) { r.noteNamespace(cmp.Or(current, old).Name) }),
		watch.OnClusterImage(func(old, current *v1alpha1.ClusterImage) {
			image := cmp.Or(current, old)
			r.note(func() {
				r.changedNamespaces.Insert(image.Labels[v1alpha1.LabelFirstSeenIn])
				r.changedImages.Insert(image.Spec.Image).Insert(image.Status.RanAs...)
			})
		}),
		mgr.Add(leader.Repeat(watch, nil, interval, r.pass)),
	)
}

func (r *reporter) note(change func()) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	if r.changedNamespaces != nil {
		change()
	}
}

func (r *reporter) noteNamespace(name string) { r.note(func() { r.changedNamespaces.Insert(name) }) }

func (r *reporter) pass(ctx context.Context) {
	if r.written == nil && !r.load(ctx) {
		return
	}
	due := r.takeDue()
	if len(due) == 0 {
		return
	}
	nodes := r.watch.Inventory.Nodes()
	for namespace := range due {
		if err := r.update(ctx, nodes, namespace); err != nil && ctx.Err() == nil {
			r.log.Error(err, "Cannot write an ImageReport; will try again", "namespace", namespace)
		}
	}
}

// load lists the reports that exist, so that a new leader rewrites only those that differ. Until the templates and
// nodes have been read, most would.
func (r *reporter) load(ctx context.Context) bool {
	if !kube.AwaitCRD(ctx, r.mgr, "ImageReport") {
		return false
	}
	patience, cancel := context.WithTimeout(ctx, templatePatience)
	defer cancel()
	cache.WaitForCacheSync(patience.Done(), func() bool { return r.watch.TemplatesRead() == nil })
	found := map[string]written{}
	err := paging.Each(ctx, r.mgr.GetAPIReader(), &v1alpha1.ImageReportList{}, func(report *v1alpha1.ImageReport) {
		found[report.Namespace] = written{content: contentOf(report), at: report.UpdatedAt.Time}
	}, client.MatchingFields{"metadata.name": v1alpha1.ImageReportName}, client.Limit(20))
	if err == nil {
		r.written = found
	} else if ctx.Err() == nil {
		r.log.Error(err, "Cannot list the ImageReports; will try again")
	}
	return err == nil
}

// takeDue returns the namespaces whose reports may have changed since the last call.
func (r *reporter) takeDue() sets.Set[string] {
	r.mutex.Lock()
	due, images, all := r.changedNamespaces, r.changedImages, r.policiesChanged
	r.changedNamespaces = sets.New[string]()
	r.changedImages = sets.New[string]()
	r.policiesChanged = false
	r.mutex.Unlock()

	cluster := r.watch.Inventory
	if stores, now := stateOfStores(cluster), cluster.Clock.Now(); all || stores != r.stores || now.After(r.resyncAt) {
		r.stores = stores
		r.resyncAt = now.Add(resyncInterval)
		return sets.KeySet(r.written).Insert(cluster.NamespaceNames()...)
	}
	for image := range images {
		name := cluster.Parse(image).Name
		for _, pod := range cluster.PodsUsing(name) {
			due.Insert(pod.Namespace)
		}
		for _, template := range cluster.TemplatesUsing(name) {
			due.Insert(template.Namespace)
		}
	}
	return due
}

// stateOfStores changes when a store changes the state of its images.
func stateOfStores(cluster *inventory.Inventory) string {
	var states []string
	for _, store := range cluster.Stores() {
		states = append(states, store.Name+" "+store.Status.ID+" "+imagestate.Obstacle(store).Message)
	}
	slices.Sort(states)
	return kube.Hash(states...)
}

func (r *reporter) update(ctx context.Context, nodes map[string]*inventory.Node, namespace string) error {
	cluster := r.watch.Inventory
	now := cluster.Clock.Now()
	last, exists := r.written[namespace]
	if cluster.Namespace(namespace) == nil {
		delete(r.written, namespace)
		return nil
	}
	if now.Before(last.restsUntil) {
		r.noteNamespace(namespace)
		return nil
	}
	report := &v1alpha1.ImageReport{
		TypeMeta:   metav1.TypeMeta{APIVersion: v1alpha1.GroupVersion.String(), Kind: "ImageReport"},
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: v1alpha1.ImageReportName},
		UpdatedAt:  metav1.NewTime(now),
	}
	report.Summary, report.Images = coverage.ForTenant(cluster, nodes, namespace)
	content := contentOf(report)
	if !exists && len(report.Images) == 0 {
		return nil
	}
	rest := min(restFactor*cluster.Clock.Since(now), maxRest)
	if content == last.content && now.Sub(last.at) < v1alpha1.ImageReportRefresh {
		r.written[namespace] = written{content, last.at, now.Add(rest)}
		return nil
	}
	rest = max(rest, time.Duration(len(report.Images))*restPerImage)
	body, _ := json.Marshal(report) // plain data always encodes
	err := r.mgr.GetClient().Patch(ctx, report, client.RawPatch(types.ApplyPatchType, body), client.FieldOwner(kube.Name), client.ForceOwnership)
	switch {
	case err == nil:
		r.written[namespace] = written{content, now, now.Add(rest)}
	case apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause):
		return nil
	default:
		r.written[namespace] = written{restsUntil: now.Add(restAfterFailure)}
		r.noteNamespace(namespace)
	}
	return client.IgnoreNotFound(err)
}

func contentOf(report *v1alpha1.ImageReport) string {
	content, _ := json.Marshal([]any{report.Summary, report.Images}) // plain data always encodes
	return kube.Hash(string(content))
}
