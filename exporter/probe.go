package exporter

import (
	"context"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/imagestate"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/work"
)

const (
	reasonProbing   = "Probing"
	reasonSuspended = "Suspended"

	shortestProbeDelay = 3 * time.Second
	longestProbeDelay  = 5 * time.Minute
)

// judgeSettings withdraws what Ready said about settings that have changed since.
func (p *pass) judgeSettings() {
	status := &p.store.Status
	switch {
	case p.access.fault != nil:
		status.ProbedSettings, status.NextProbeAt = "", nil
		p.setReady(metav1.ConditionFalse, p.access.fault.Reason, p.access.fault.Message)
	case status.ProbedSettings == p.access.settings:
		ready := kube.Ready(status.Conditions)
		p.setReady(ready.Status, ready.Reason, ready.Message) // it holds for this generation too
	case p.store.Spec.Suspend:
		status.ProbedSettings, status.NextProbeAt = "", nil
		p.setReady(metav1.ConditionUnknown, reasonSuspended, "The store cannot be probed until spec.suspend is false.")
	default:
		status.ProbedSettings, status.NextProbeAt = "", nil
		p.setReady(metav1.ConditionUnknown, reasonProbing, "Waiting for a Job to prove that it can write and read the store.")
	}
}

func (p *pass) probeIfDue(ctx context.Context) {
	probing := slices.ContainsFunc(p.active, func(r *run) bool { return r.task() == work.Probe && p.current(r) })
	next := p.store.Status.NextProbeAt
	if p.access.fault == nil && !probing && (next == nil || p.due(next.Time)) {
		p.launch(ctx, newJobName(work.Probe), work.Order{Task: work.Probe}, nil)
	}
}

// storeWorks records a Job's proof.
func (p *pass) storeWorks(id string) {
	status := &p.store.Status
	if status.ID != "" && status.ID != id {
		p.setCondition(v1alpha1.ConditionRefilling, metav1.ConditionTrue, work.StoreChanged, "This is another or an emptied store, so every image is exported again.")
		p.forgetRounds()
	}
	status.ID, status.ProbedSettings, status.NextProbeAt = id, p.access.settings, nil
	status.NextPruneAt = nil // new keys may have the right to delete
	p.setReady(metav1.ConditionTrue, "Probed", "A Job wrote to the store and read it back.")
}

// storeFails stops exports until a probe succeeds. Probes get rarer the longer the fault lasts.
func (p *pass) storeFails(fault work.Fault) {
	status := &p.store.Status
	p.setReady(metav1.ConditionFalse, fault.Reason, fault.Message)
	failingFor := p.now.Sub(kube.Ready(status.Conditions).LastTransitionTime.Time)
	next := p.now.Add(min(max(failingFor/2, shortestProbeDelay), longestProbeDelay))
	status.ProbedSettings, status.NextProbeAt = p.access.settings, &metav1.Time{Time: next}
}

// trackRefill ends Refilling once every image has been tried on the new store.
func (p *pass) trackRefill(ctx context.Context) error {
	if !p.store.Refilling() {
		return nil
	}
	images, err := p.images(ctx, indexStore, p.store.Name)
	if err == nil && !slices.ContainsFunc(images, func(image v1alpha1.ClusterImage) bool { return imagestate.OfEarlierStore(&image, p.store) }) {
		p.setCondition(v1alpha1.ConditionRefilling, metav1.ConditionFalse, "Refilled", "Every image has been exported to this store, or has failed.")
	}
	return err
}

func (p *pass) setReady(status metav1.ConditionStatus, reason, message string) {
	kube.SetReady(&p.store.Status.Conditions, p.store.Generation, status, reason, message)
}
