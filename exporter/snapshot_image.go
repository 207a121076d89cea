package exporter

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/imagestate"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/work"
)

// snapshotAttempts is how often an image is tried, if its fault may pass, before a snapshot goes without it.
const snapshotAttempts = 3

// outcome is a digest in the store or a fault. With neither, the image is still awaited.
type outcome struct {
	digest string
	fault  *work.Fault
	news   string
	// running is true if only a node's word ties the digest to the tag, and otherName may then explain it otherwise.
	running   bool
	otherName string
}

// outcomeOf turns to a record of the running digest only if the tag's own does not end up with it.
func (t *taking) outcomeOf(ctx context.Context, w wanted) (outcome, error) {
	ref, err := imageref.Parse(w.Image)
	if err != nil {
		return outcome{fault: &work.Fault{Reason: "InvalidReference", Message: err.Error()}}, nil
	}
	if t.store == nil {
		return outcome{news: fmt.Sprintf("ImageStore %s does not exist.", t.export.Spec.Store)}, nil
	}
	o, err := t.follow(ctx, ref, w)
	if err != nil || w.Running == "" || o.digest == w.Running.String() || o.digest == "" && o.fault == nil {
		return o, err
	}
	if o, err = t.follow(ctx, ref.At(w.Running), w); err != nil || o.digest == "" {
		return o, err
	}
	otherName, err := t.otherName(ctx, t.store.Name, ref, w.Running)
	return outcome{digest: o.digest, running: true, otherName: cmp.Or(w.ReportedAs, otherName)}, err
}

func (t *taking) follow(ctx context.Context, ref imageref.Ref, w wanted) (outcome, error) {
	before, err := t.recordOf(ctx, ref, w)
	if err != nil {
		return outcome{}, err
	}
	image := before.DeepCopy()
	if ref.Digest != "" && w.Running != "" {
		tag, _ := imageref.Parse(w.Image) // outcomeOf has checked it
		imagestate.RanAs(image, tag)
	}
	imagestate.WantedBySnapshot(image, slices.Concat(w.Secrets, t.export.Spec.ImagePullSecrets), t.export.Status.StartTime.Time, t.now)
	if err := kube.PatchStatus(ctx, t.client, before, image.DeepCopy()); kube.IgnoreStale(err) != nil {
		return outcome{}, err
	}
	status, ready := &image.Status, kube.Ready(image.Status.Conditions)
	waiting := outcome{news: ready.Message}
	switch {
	case !imagestate.HasResult(image) || imagestate.Restored(image) || imagestate.OfEarlierStore(image, t.store) || t.store.Status.ID == "":
		return waiting, nil
	case (status.Job != "" || image.Requested() || image.Outrun()) && !t.now.After(t.deadline()):
		return waiting, nil
	case status.Phase == v1alpha1.PhaseExported:
		return outcome{digest: status.Digest}, nil
	}
	if means, err := t.meansOf(ctx, image, t.store); err != nil || means != status.TriedWith || t.worthWaitingFor(image) {
		return waiting, err
	}
	return outcome{fault: &work.Fault{Reason: ready.Reason, Message: ready.Message}}, nil
}

func (t *taking) recordOf(ctx context.Context, ref imageref.Ref, w wanted) (*v1alpha1.ClusterImage, error) {
	image, name := &v1alpha1.ClusterImage{}, kube.ImageName(t.store.Name, ref)
	if err := t.client.Get(ctx, client.ObjectKey{Name: name}, image); !apierrors.IsNotFound(err) {
		return image, err
	}
	seenIn := t.Namespace
	if len(w.Namespaces) > 0 {
		seenIn = w.Namespaces[0]
	}
	return t.writer().Ensure(ctx, t.store.Name, ref, seenIn) // with a namespace, it waits for its pull secrets
}

// worthWaitingFor reports whether a failed image is about to be tried again, or failed in a way that may pass.
func (t *taking) worthWaitingFor(image *v1alpha1.ClusterImage) bool {
	status, reason := &image.Status, kube.Ready(image.Status.Conditions).Reason
	if status.NextAttemptAt == nil || t.now.After(t.deadline()) {
		return false
	}
	due := !status.NextAttemptAt.After(t.now)
	return due || status.Attempts < snapshotAttempts && reason != work.NotFound && reason != "Unauthorized"
}
