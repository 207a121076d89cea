package exporter

import (
	"context"
	"errors"
	"fmt"
	"strings"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/work"
)

func newJobName(task work.Task) string {
	return fmt.Sprintf("%s-%s-%s", kube.Name, task, rand.String(10))
}

// launch starts a Job. If the API server does not create it, no image is to blame.
func (p *pass) launch(ctx context.Context, name string, order work.Order, images []string) {
	order.Store, order.StoreID, order.Holder, order.TrustedCA = p.access.store, p.store.Status.ID, p.Holder, p.TrustedCA
	job := p.newJob(name, order.Task, images)
	if err := p.createWithOrder(ctx, job, order); err != nil {
		p.jobRefused(err)
		return
	}
	p.refusals.endSeries(p.store.UID)
	p.active = append(p.active, &run{job: job})
}

// stillRefused tries a Job as a dry run after a refusal, so that images are not claimed and freed again and again.
func (p *pass) stillRefused(ctx context.Context, task work.Task) bool {
	if series := p.refusals.of(p.store.UID); series.first.IsZero() && p.now.Sub(series.last) > refusalPatience {
		return false
	}
	err := p.client.Create(ctx, p.newJob(newJobName(task), task, nil), client.DryRunAll)
	if err != nil {
		p.jobRefused(err)
	}
	return err != nil
}

// jobRefused leaves a store ready through a passing error, since one that is not may open a policy.
func (p *pass) jobRefused(err error) {
	ownJobsCount := len(p.active) > 0 || p.now.Sub(p.refusals.of(p.store.UID).jobEnded) <= quotaLag
	if ownJobsCount && apierrors.IsForbidden(err) && strings.Contains(err.Error(), "exceeded quota") && !strings.HasSuffix(err.Error(), "=0") {
		// The store's own Jobs fill the quota, which is then only a lower limit on them, unless it is zero.
		p.refusals.endSeries(p.store.UID)
		p.refusals.add(p.store.UID, p.now)
		p.due(p.now.Add(refusalDelay))
		return
	}
	fault := work.Fault{Reason: "JobRefused", Message: fmt.Sprintf("Cannot create a Job; check spec.job and the quotas of namespace %s: %v", p.Namespace, err)}
	if failingFor := p.refusals.add(p.store.UID, p.now); !p.store.Ready() || failingFor > refusalPatience {
		p.storeFails(fault)
		return
	}
	if trouble := jobsTrouble(p.store); trouble == nil || trouble.Reason != fault.Reason { // each error names another Job
		p.setCondition(v1alpha1.ConditionJobsHealthy, metav1.ConditionFalse, fault.Reason, fault.Message)
	}
	p.due(p.now.Add(refusalDelay))
}

// createWithOrder creates the Job first, so that no Secret ever exists without an owner to go with.
func (p *pass) createWithOrder(ctx context.Context, job *batchv1.Job, order work.Order) error {
	data, err := order.Encode()
	if err != nil {
		return err
	}
	if err := p.client.Create(ctx, job); err != nil {
		return err
	}
	err = p.client.Create(ctx, &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: job.Namespace, Name: job.Name, Labels: kube.JobLabels(),
			OwnerReferences: ownedBy(job, batchv1.SchemeGroupVersion.String(), "Job"),
		},
		Immutable: new(true),
		Data:      map[string][]byte{work.OrderFile: data},
	})
	if err != nil {
		return errors.Join(err, p.deleteJobs(ctx, []*run{{job: job}}))
	}
	return nil
}

// deleteJobs deletes Jobs, and through the garbage collector their pods and Secrets.
func (p *pass) deleteJobs(ctx context.Context, runs []*run) error {
	for _, r := range runs {
		err := p.client.Delete(ctx, r.job, client.PropagationPolicy(metav1.DeletePropagationBackground))
		if client.IgnoreNotFound(err) != nil {
			return fmt.Errorf("delete Job %s: %w", r.job.Name, err)
		}
	}
	return nil
}
