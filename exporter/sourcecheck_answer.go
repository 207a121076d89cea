package exporter

import (
	"context"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/imagestate"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/work"
)

// answerSourceCheck takes in a page. One that was cut short is done again, unless that would only end the same way.
func (p *pass) answerSourceCheck(ctx context.Context, r *run, end *ending) error {
	status := &p.store.Status.SourceCheck
	if status.Current == nil || status.Current.Job != r.job.Name {
		return nil
	}
	if end.blameless() {
		status.Current = nil
		return nil
	}
	err := eachImage(ctx, r, func(ctx context.Context, index int, subject string) error {
		name, digest, _ := strings.Cut(subject, "@")
		verdict, cached := end.report.VerdictOn(index), &v1alpha1.ClusterImage{}
		if verdict == work.NotReached || verdict == work.SourceHas &&
			p.client.Get(ctx, client.ObjectKey{Name: name}, cached) == nil && !cached.LastCopy() && cached.Status.SourceMisses == nil {
			return nil // the usual case costs no request
		}
		answer, _ := end.answerOn(index)
		return p.changeImage(ctx, name, func(image *v1alpha1.ClusterImage) {
			if p.holds(image) && image.Status.Digest == digest && !r.job.CreationTimestamp.Before(image.Status.ExportedAt) {
				imagestate.SourceChecked(image, verdict, answer.Fault, r.job.Name, p.now)
			}
		})
	})
	if err == nil {
		status.Last, status.Current = status.Current, nil
	}
	return err
}

func (p *pass) announceLastCopy(before, image *v1alpha1.ClusterImage) {
	if image.LastCopy() && !before.LastCopy() {
		condition := meta.FindStatusCondition(image.Status.Conditions, v1alpha1.ConditionLastCopy)
		kube.Event(p.events, image, corev1.EventTypeWarning, v1alpha1.ConditionLastCopy, condition.Message)
	}
}
