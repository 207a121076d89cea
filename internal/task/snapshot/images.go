package snapshot

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/imagestate"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/task"
	"github.com/imagevault/imagevault/internal/work"
)

// awaitImages goes on until every image is exported or has failed, and then hands over to the store's loop.
func (r *reconcile) awaitImages(ctx context.Context) error {
	filter, err := imageref.ParseFilter(texts(r.export.Spec.Includes), texts(r.export.Spec.Excludes))
	if err != nil {
		r.abandon("InvalidGlob", kube.Sentence(err.Error()))
		return nil
	}
	list, err := r.wantedImages(ctx, filter)
	switch {
	case err == nil && len(list) == 0:
		r.abandon("NothingMatched", "No workload in the chosen namespaces refers to an image that the globs select, so there is no snapshot.")
	case err == nil:
		r.export.Status.Desired = int32(len(list))
		err = r.settle(ctx, list)
	}
	switch {
	case errors.Is(err, errListTooLarge):
		r.abandon("TooLarge", "Nothing was written: "+kube.Sentence(err.Error()))
	case err != nil && r.now.After(r.deadline().Add(minWritingTime)):
		r.abandon(reasonDeadlineExceeded, "Nothing was written: "+kube.Sentence(err.Error()))
	case apierrors.IsForbidden(err): // only a person can fix this, so it must show
		setPhase(r.export, r.export.Status.Phase, "Forbidden", kube.Sentence(err.Error()), r.now)
	default:
		return err
	}
	return nil
}

func texts[T ~string](values []T) (texts []string) {
	for _, value := range values {
		texts = append(texts, string(value))
	}
	return texts
}

// wantedImages reads the cluster the first time, and after that what it found then.
func (r *reconcile) wantedImages(ctx context.Context, filter imageref.Filter) (list []wanted, err error) {
	if err = readList(ctx, r.Cluster, r.export, listWanted, &list); !apierrors.IsNotFound(err) {
		return list, err
	}
	if list, err = surveyCluster(ctx, r.Cluster, &r.export.Spec, filter); err != nil || len(list) == 0 {
		return nil, err
	}
	return list, writeList(ctx, r.Cluster, r.export, listWanted, list)
}

func (r *reconcile) settle(ctx context.Context, list []wanted) error {
	status := &r.export.Status
	var result settled
	var active int32
	err := readList(ctx, r.Cluster, r.export, listSettled, &result)
	if apierrors.IsNotFound(err) {
		if result, active, err = r.resolveAll(ctx, list); err == nil && active == 0 && len(result.Images) > 0 {
			err = writeList(ctx, r.Cluster, r.export, listSettled, result)
		}
	}
	if err != nil {
		return err
	}
	status.Active = active
	status.Succeeded = int32(len(result.Images))
	status.FailedImages = result.Failures
	status.Failed = status.Desired - status.Active - status.Succeeded
	status.Phase = v1alpha1.PhaseExporting
	switch {
	case active > 0:
		r.explainJobs(imagestate.ReasonExporting, fmt.Sprintf("Waiting for %d of %d images.", active, status.Desired), "")
	case status.Succeeded == 0:
		r.abandon("ImagesFailed", "No image was exported, so there is no snapshot. See status.failedImages.")
	default:
		status.Snapshot = &v1alpha1.SnapshotStatus{Holder: fmt.Sprintf("snapshot/%s/%s/%s", r.Holder, r.export.Name, r.export.UID), StoreID: result.StoreID}
		r.explainJobs(reasonWriting, "The snapshot is being written.", "")
	}
	return nil
}

func (r *reconcile) resolveAll(ctx context.Context, list []wanted) (result settled, active int32, _ error) {
	states := make([]imageState, len(list))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(task.ParallelWrites)
	for i := range list {
		group.Go(func() (err error) {
			states[i], err = r.stateOf(ctx, list[i])
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return settled{}, 0, err
	}
	for i, o := range states {
		switch w := list[i]; {
		case o.digest != "":
			result.StoreID = r.store.Status.ID
			result.Images = append(result.Images, Image{Reference: w.Image, Digest: o.digest, Running: o.running, OtherName: o.otherName, Usage: w.Usage})
		case o.fault == nil && !r.now.After(r.deadline()):
			active++
		default:
			late := &work.Fault{Reason: reasonDeadlineExceeded, Message: "It was not exported within activeDeadlineSeconds. " + o.message}
			result.addFailure(w, *cmp.Or(o.fault, late))
		}
	}
	return result, active, nil
}

// maxAttempts is how often an image is tried, if its fault may pass, before a snapshot goes without it.
const maxAttempts = 3

// imageState is a digest in the store or a fault. With neither, the image is still awaited.
type imageState struct {
	digest string
	fault  *work.Fault
	// message is what the ClusterImage says while it is awaited.
	message string
	// running and otherName are those of Image.
	running   bool
	otherName string
}

// stateOf uses the ClusterImage of the running digest only if the tag's own ends up with another.
func (r *reconcile) stateOf(ctx context.Context, w wanted) (imageState, error) {
	if w.Unreadable != "" {
		return imageState{fault: &work.Fault{Reason: "UnreadableWorkload", Message: w.Unreadable}}, nil
	}
	ref, err := imageref.Parse(w.Image)
	if err != nil {
		return imageState{fault: &work.Fault{Reason: "InvalidReference", Message: err.Error()}}, nil
	}
	if r.store == nil {
		return imageState{message: fmt.Sprintf("ImageStore %s does not exist.", r.export.Spec.Store)}, nil
	}
	o, err := r.follow(ctx, ref, w)
	if err != nil || w.Running == "" || o.digest == w.Running.String() || o.digest == "" && o.fault == nil {
		return o, err
	}
	if o, err = r.follow(ctx, ref.At(w.Running), w); err != nil || o.digest == "" {
		return o, err
	}
	otherName, err := r.OtherName(ctx, r.store.Name, ref, w.Running)
	return imageState{digest: o.digest, running: true, otherName: cmp.Or(w.ReportedAs, otherName)}, err
}

func (r *reconcile) follow(ctx context.Context, ref imageref.Ref, w wanted) (imageState, error) {
	before, err := r.clusterImageOf(ctx, ref, w)
	if err != nil {
		return imageState{}, err
	}
	image := before.DeepCopy()
	if ref.Digest != "" && w.Running != "" {
		tag, _ := imageref.Parse(w.Image) // stateOf has checked it
		imagestate.RanAs(image, tag)
	}
	imagestate.WantedBySnapshot(image, slices.Concat(w.Secrets, r.export.Spec.ImagePullSecrets), r.export.Status.StartTime.Time, r.now)
	if err := kube.PatchStatus(ctx, r.Client, before, image.DeepCopy()); kube.IgnoreStale(err) != nil {
		return imageState{}, err
	}
	status := &image.Status
	ready := kube.Ready(image.Status.Conditions)
	waiting := imageState{message: ready.Message}
	switch {
	case !imagestate.HasResult(image) || imagestate.Restored(image) || imagestate.OfEarlierStore(image, r.store) || r.store.Status.ID == "":
		return waiting, nil
	case (status.Job != "" || image.Requested() || image.Outrun()) && !r.now.After(r.deadline()):
		return waiting, nil
	case status.Phase == v1alpha1.PhaseExported:
		return imageState{digest: status.Digest}, nil
	}
	if fingerprint, err := r.AttemptFingerprint(ctx, image, r.store); err != nil || fingerprint != status.TriedWith || r.worthWaitingFor(image) {
		return waiting, err
	}
	return imageState{fault: &work.Fault{Reason: ready.Reason, Message: ready.Message}}, nil
}

func (r *reconcile) clusterImageOf(ctx context.Context, ref imageref.Ref, w wanted) (*v1alpha1.ClusterImage, error) {
	image := &v1alpha1.ClusterImage{}
	name := kube.ImageName(r.store.Name, ref)
	if err := r.Client.Get(ctx, client.ObjectKey{Name: name}, image); !apierrors.IsNotFound(err) {
		return image, err
	}
	seenIn := r.Namespace
	if len(w.Namespaces) > 0 {
		seenIn = w.Namespaces[0]
	}
	return r.Writer().Ensure(ctx, r.store.Name, ref, seenIn) // with a namespace, it waits for its pull secrets
}

// worthWaitingFor reports whether a failed image is about to be tried again, or failed in a way that may pass.
func (r *reconcile) worthWaitingFor(image *v1alpha1.ClusterImage) bool {
	status := &image.Status
	reason := kube.Ready(image.Status.Conditions).Reason
	if status.NextAttemptAt == nil || r.now.After(r.deadline()) {
		return false
	}
	due := !status.NextAttemptAt.After(r.now)
	return due || status.Attempts < maxAttempts && reason != work.NotFound && reason != "Unauthorized"
}
