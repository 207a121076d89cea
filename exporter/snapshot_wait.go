package exporter

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/imagestate"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/work"
)

// awaitImages goes on until every image is exported or has failed, and then hands over to the store's pass.
func (t *taking) awaitImages(ctx context.Context) error {
	filter, err := imageref.ParseFilter(globTexts(t.export.Spec.Includes), globTexts(t.export.Spec.Excludes))
	if err != nil {
		abandon(t.export, "InvalidGlob", kube.Sentence(err.Error()))
		return nil
	}
	list, err := t.wantedImages(ctx, filter)
	switch {
	case err == nil && len(list) == 0:
		abandon(t.export, "NothingMatched", "No workload in the chosen namespaces refers to an image that the globs select, so there is no snapshot.")
	case err == nil:
		t.export.Status.Desired = int32(len(list))
		err = t.settle(ctx, list)
	}
	switch {
	case errors.Is(err, errListTooLarge):
		abandon(t.export, "TooLarge", "Nothing was written: "+kube.Sentence(err.Error()))
	case err != nil && t.now.After(t.deadline().Add(minWritingTime)):
		abandon(t.export, reasonDeadlineExceeded, "Nothing was written: "+kube.Sentence(err.Error()))
	case apierrors.IsForbidden(err): // only a person can mend this, so it must show
		setExportPhase(t.export, t.export.Status.Phase, "Forbidden", kube.Sentence(err.Error()))
	default:
		return err
	}
	return nil
}

func globTexts(globs []v1alpha1.Glob) (texts []string) {
	for _, glob := range globs {
		texts = append(texts, string(glob))
	}
	return texts
}

// wantedImages reads the cluster the first time, and after that what it found then.
func (t *taking) wantedImages(ctx context.Context, filter imageref.Filter) (list []wanted, err error) {
	if err = t.readList(ctx, t.export, listWanted, &list); !apierrors.IsNotFound(err) {
		return list, err
	}
	if list, err = surveyCluster(ctx, t.live, &t.export.Spec, filter); err != nil || len(list) == 0 {
		return nil, err
	}
	return list, t.writeList(ctx, t.export, listWanted, list)
}

func (t *taking) settle(ctx context.Context, list []wanted) error {
	status := &t.export.Status
	var result settled
	var active int32
	err := t.readList(ctx, t.export, listSettled, &result)
	if apierrors.IsNotFound(err) {
		if result, active, err = t.tally(ctx, list); err == nil && active == 0 && len(result.Images) > 0 {
			err = t.writeList(ctx, t.export, listSettled, result)
		}
	}
	if err != nil {
		return err
	}
	status.Active, status.Succeeded, status.FailedImages = active, int32(len(result.Images)), result.Failures
	status.Failed = status.Desired - status.Active - status.Succeeded
	status.Phase = v1alpha1.PhaseExporting
	switch {
	case active > 0:
		t.explainJobs(imagestate.ReasonExporting, fmt.Sprintf("Waiting for %d of %d images.", active, status.Desired), "")
	case status.Succeeded == 0:
		abandon(t.export, "ImagesFailed", "No image was exported, so there is no snapshot. See status.failedImages.")
	default:
		status.Snapshot = &v1alpha1.SnapshotStatus{Holder: fmt.Sprintf("snapshot/%s/%s/%s", t.Holder, t.export.Name, t.export.UID), StoreID: result.StoreID}
		t.explainJobs(reasonWriting, "The snapshot is being written.", "")
	}
	return nil
}

func (t *taking) tally(ctx context.Context, list []wanted) (result settled, active int32, _ error) {
	outcomes := make([]outcome, len(list))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelWrites)
	for i := range list {
		group.Go(func() (err error) {
			outcomes[i], err = t.outcomeOf(ctx, list[i])
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return settled{}, 0, err
	}
	for i, o := range outcomes {
		switch w := list[i]; {
		case o.digest != "":
			result.StoreID = t.store.Status.ID
			result.Images = append(result.Images, work.Image{Reference: w.Image, Digest: o.digest, Running: o.running, OtherName: o.otherName, Namespaces: w.Namespaces})
		case o.fault == nil && !t.now.After(t.deadline()):
			active++
		default:
			late := &work.Fault{Reason: reasonDeadlineExceeded, Message: "It was not exported within activeDeadlineSeconds. " + o.news}
			result.Failures = addFailure(result.Failures, w.Image, w.Running.String(), *cmp.Or(o.fault, late))
		}
	}
	return result, active, nil
}

func addFailure(failures []v1alpha1.FailedImage, image, digest string, fault work.Fault) []v1alpha1.FailedImage {
	if len(failures) == v1alpha1.MaxFailedImages {
		return failures
	}
	if digest != "" && !strings.Contains(image, "@") {
		image += "@" + digest
	}
	return append(failures, v1alpha1.FailedImage{Image: fmt.Sprintf("%.1024s", image), Reason: fault.Reason, Message: kube.Sentence(fmt.Sprintf("%.1024s", fault.Message))})
}
