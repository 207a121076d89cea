package snapshot

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/dustin/go-humanize/english"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/imagestate"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/task"
	"github.com/imagevault/imagevault/internal/work"
)

func setPhase(export *v1alpha1.ClusterImageExport, phase v1alpha1.Phase, reason, message string, now time.Time) {
	export.Status.Phase = phase
	kube.SetReady(&export.Status.Conditions, export.Generation, kube.ReadyIn(phase), reason, message, now)
}

// abandon ends an export that has no snapshot to show.
func abandon(export *v1alpha1.ClusterImageExport, reason, message string, now time.Time) {
	status := &export.Status
	status.Active = 0
	status.Succeeded = 0
	status.Failed = status.Desired
	if status.CompletionTime == nil {
		status.CompletionTime = &metav1.Time{Time: now}
	}
	setPhase(export, v1alpha1.PhaseFailed, reason, message, now)
}

// complete ends an export whose snapshot is written.
func complete(export *v1alpha1.ClusterImageExport, now time.Time) {
	status := &export.Status
	status.CompletionTime = &metav1.Time{Time: now}
	if status.Failed == 0 {
		setPhase(export, v1alpha1.PhaseExported, imagestate.ReasonExported, fmt.Sprintf("The snapshot holds %s.", english.Plural(int(status.Succeeded), "image", "")), now)
	} else {
		setPhase(export, v1alpha1.PhaseFailed, "ImagesFailed",
			fmt.Sprintf("The snapshot holds only %d of %d images. See status.failedImages.", status.Succeeded, status.Desired), now)
	}
}

// saveStatus writes the status, and an event when the export has ended.
func saveStatus(ctx context.Context, cluster *task.Cluster, before, export *v1alpha1.ClusterImageExport) error {
	if err := kube.PatchStatus(ctx, cluster.Client, before, export); err != nil || before.Status.Phase == export.Status.Phase {
		return err
	}
	switch ready := kube.Ready(export.Status.Conditions); export.Status.Phase {
	case v1alpha1.PhaseExported:
		cluster.Announce(ctx, export, corev1.EventTypeNormal, ready.Reason, ready.Message)
	case v1alpha1.PhaseFailed:
		cluster.Announce(ctx, export, corev1.EventTypeWarning, ready.Reason, ready.Message)
	}
	return nil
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
