package exporter

import (
	"context"
	"errors"
	"fmt"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/imagestate"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/work"
)

// The stages of a store's deletion, as reasons of its condition Deleting.
const (
	reasonReleasing = "Releasing"
	reasonPruning   = "Pruning"
	reasonEmptied   = "Emptied"
)

const (
	reasonSharedStore = "SharedStore"
	wayOut            = " To let the object go and keep what has not been released yet, set spec.deletionPolicy to Retain."
)

// deleting reports whether someone has asked for the store's data to go.
func (p *pass) deleting() bool {
	return p.store.DeletionTimestamp != nil && controllerutil.ContainsFinalizer(p.store, v1alpha1.Finalizer)
}

// syncFinalizer keeps the finalizer for as long as there may be data to delete.
func (p *pass) syncFinalizer(ctx context.Context) error {
	wanted := p.store.Spec.DeletionPolicy == v1alpha1.DeletionDelete
	if wanted && p.deleting() {
		going, err := kube.DefinitionGoing(ctx, p.live, "imagestores")
		if err != nil {
			return err
		}
		wanted = !going && p.installed(ctx) && p.store.Status.ID != "" && p.deletionStage() != reasonEmptied
	}
	var err error
	switch {
	case !wanted:
		err = kube.RemoveFinalizer(ctx, p.client, p.store)
	case p.store.DeletionTimestamp == nil && p.installed(ctx):
		err = kube.AddFinalizer(ctx, p.client, p.store)
	}
	p.saved = p.store.DeepCopy()
	return err
}

// installed is false once an uninstall has begun, which must leave no finalizer and delete no data.
func (e *env) installed(ctx context.Context) bool {
	return e.client.Get(ctx, client.ObjectKey{Name: kube.Name}, &admissionv1.ValidatingWebhookConfiguration{}) == nil
}

// empty takes the next step of a deletion. While that is refused, the store goes on working.
func (p *pass) empty(ctx context.Context) (refused bool, err error) {
	reason, message, err := p.deletionObstacle(ctx)
	if err != nil || reason != "" {
		if reason != "" {
			p.setCondition(v1alpha1.ConditionDeleting, metav1.ConditionFalse, reason, message+wayOut)
		}
		p.due(p.now.Add(2 * time.Second)) // what is in the way is not watched
		return true, err
	}
	if failed := meta.FindStatusCondition(p.store.Status.Conditions, v1alpha1.ConditionPruned); failed != nil && !p.mayTidy() && len(p.active) == 0 {
		p.setCondition(v1alpha1.ConditionDeleting, metav1.ConditionFalse, failed.Reason, failed.Message+wayOut)
		return false, nil
	}
	switch stage := p.deletionStage(); {
	case len(p.active) > 0 || p.freeSlots() <= 0 || stage == reasonEmptied:
	case stage == reasonPruning:
		p.launch(ctx, newJobName(work.Prune), work.Order{Task: work.Prune}, nil)
	default:
		return false, p.releaseEverything(ctx)
	}
	return false, nil
}

// releaseEverything first deletes the records, which would otherwise go on saying Exported.
func (p *pass) releaseEverything(ctx context.Context) error {
	p.setCondition(v1alpha1.ConditionDeleting, metav1.ConditionTrue, reasonReleasing, "This cluster's images are being removed from the store.")
	if err := p.save(ctx); err != nil { // this fails if the policy has just been switched
		return err
	}
	images, err := p.images(ctx, indexStore, p.store.Name)
	for i := 0; err == nil && i < len(images); i++ {
		err = client.IgnoreNotFound(p.client.Delete(ctx, images[i].DeepCopy()))
	}
	if err == nil {
		p.launch(ctx, newJobName(work.Release), work.Order{Task: work.Release, Everything: true}, nil)
	}
	return err
}

func (p *pass) deletionStage() string {
	if deleting := meta.FindStatusCondition(p.store.Status.Conditions, v1alpha1.ConditionDeleting); deleting != nil {
		return deleting.Reason
	}
	return ""
}

// advanceDeletion takes in a Job's success. One that names images was not for the deletion.
func (p *pass) advanceDeletion(r *run, from, to string) {
	if p.deletionStage() == from && len(r.images()) == 0 {
		p.setCondition(v1alpha1.ConditionDeleting, metav1.ConditionTrue, to, "This cluster's images are being removed from the store.")
	}
}

func (p *pass) deletionObstacle(ctx context.Context) (reason, message string, _ error) {
	var policies v1alpha1.ImagePolicyList
	var exports v1alpha1.ClusterImageExportList
	twin, err := p.twin(ctx)
	if err := errors.Join(err, p.live.List(ctx, &policies), p.live.List(ctx, &exports)); err != nil {
		return "", "", err
	}
	for _, policy := range policies.Items {
		if policy.Spec.Store == p.store.Name {
			return "InUse", fmt.Sprintf("ImagePolicy %s uses this store. Delete it, or point it at another.", policy.Name), nil
		}
	}
	for _, export := range exports.Items {
		if export.Spec.Store == p.store.Name {
			return "InUse", fmt.Sprintf("ClusterImageExport %s uses this store. Delete it first.", export.Name), nil
		}
	}
	if twin != "" {
		return reasonSharedStore, sharedWith(twin), nil
	}
	if blocked := imagestate.Obstacle(p.store, ""); blocked.Reason != "" {
		return blocked.Reason, "The store " + kube.Sentence(blocked.Message), nil
	}
	return "", "", nil
}

// twin names another ImageStore of this cluster on the same data. The two would share their holds.
func (p *pass) twin(ctx context.Context) (string, error) {
	var stores v1alpha1.ImageStoreList
	err := p.live.List(ctx, &stores)
	for _, other := range stores.Items {
		if other.Name != p.store.Name && other.Status.ID == p.store.Status.ID {
			return other.Name, nil
		}
	}
	return "", err
}

func sharedWith(twin string) string {
	return fmt.Sprintf("ImageStore %s is the same bucket and prefix, or claim, so releasing an image here would release it there. Keep one of the two.", twin)
}
