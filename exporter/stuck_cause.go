package exporter

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/work"
)

const (
	// causePatience is how long a Job may take to start before the manager looks for the cause.
	causePatience = 3 * time.Second
	// silencePatience is how long it may take if Kubernetes names no cause.
	silencePatience = 2 * time.Minute
	// longestLookDelay bounds the polling for events, which are not watched.
	longestLookDelay = 30 * time.Second

	// exitKilled is the exit code after SIGKILL.
	exitKilled = 137
)

// hindrance says why a Job that has not ended cannot start, or is nil.
func (p *pass) hindrance(ctx context.Context, r *run) *work.Fault {
	created := r.job.CreationTimestamp.Time
	if !r.starting() || !p.due(created.Add(causePatience)) {
		return nil
	}
	age := p.now.Sub(created)
	p.due(p.now.Add(min(age, longestLookDelay)))
	var fault *work.Fault
	if r.pod == nil {
		fault = p.refusal(p.lastWarning(ctx, r.job))
	} else if fault = r.podHindrance(); fault == nil && age > startPatience { // a kubelet's first warnings often pass
		fault = r.cannotStart(p.lastWarning(ctx, r.pod))
	}
	if fault == nil && age > silencePatience {
		return r.cannotStart("Kubernetes names no cause")
	}
	return fault
}

// starting is false for a Job whose pod is going or gone: it is about to end.
func (r *run) starting() bool {
	if r.pod != nil {
		return r.state().Running == nil && r.pod.DeletionTimestamp == nil
	}
	return r.job.Status.Active+r.job.Status.Failed == 0 && !r.timedOut()
}

// refusal explains the Job controller's event, which is the only trace of a pod that was refused.
func (p *pass) refusal(warning string) *work.Fault {
	if _, cause, found := strings.Cut(warning, " is forbidden: "); found {
		warning = cause // the pod has another name at each try
	}
	switch {
	case warning == "":
		return nil
	case strings.HasPrefix(warning, "exceeded quota"), strings.HasPrefix(warning, "failed quota"):
		return hindered("QuotaExceeded", "gets no pod", warning, "Raise the ResourceQuota of namespace "+p.Namespace+", or change spec.job.resources on the ImageStore.")
	case strings.HasPrefix(warning, "violates PodSecurity"):
		return hindered("PodSecurity", "gets no pod", warning, "Check spec.job.securityContext on the ImageStore, and what is injected into pods.")
	}
	return hindered("PodRefused", "gets no pod", warning, "Check spec.job on the ImageStore, and what admits pods to namespace "+p.Namespace+".")
}

func (r *run) podHindrance() *work.Fault {
	for _, condition := range r.pod.Status.Conditions {
		if condition.Type != corev1.PodScheduled || condition.Status != corev1.ConditionFalse {
			continue
		}
		if strings.Contains(strings.ToLower(condition.Message), "persistentvolumeclaim") {
			return hindered("ClaimUnbound", "gets no volume", condition.Message, "See: kubectl describe pvc -n "+r.job.Namespace)
		}
		return hindered("Unschedulable", "gets no node", condition.Message, "Make room, or change the placement or resources in spec.job on the ImageStore.")
	}
	waiting := cmp.Or(r.state().Waiting, &corev1.ContainerStateWaiting{})
	switch waiting.Reason {
	case "", "ContainerCreating", "PodInitializing":
		return nil
	case "ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName", "RegistryUnavailable":
		return hindered("JobImageMissing", "cannot pull imagevault's own image", waiting.Message, "Check the chart's image and imagePullSecrets.")
	}
	return r.cannotStart(cmp.Or(waiting.Message, waiting.Reason))
}

func (r *run) cannotStart(cause string) *work.Fault {
	if cause == "" {
		return nil
	}
	return hindered("JobNotStarted", "has not started", cause, fmt.Sprintf("See: kubectl describe jobs,pods -n %s -l %s=%s", r.job.Namespace, labelTask, r.task()))
}

// mishap says that an ended Job was evicted or ran out of memory, or is nil.
func (r *run) mishap() *work.Fault {
	if r.outOfMemory() {
		return &work.Fault{Reason: v1alpha1.ReasonOutOfMemory, Message: "A Job ran out of memory. Raise spec.job.resources on the ImageStore."}
	}
	if cause, evicted := r.eviction(); evicted {
		return hindered(v1alpha1.ReasonEvicted, "was evicted", cause, "If this recurs, raise spec.job.resources or set spec.job.priorityClassName on the ImageStore.")
	}
	return nil
}

// outOfMemory takes any unexplained SIGKILL for the kernel's, since containerd often misses the notice of it.
func (r *run) outOfMemory() bool {
	exit := r.state().Terminated
	if exit == nil {
		return false
	}
	explained := r.disrupted() || r.timedOut() || r.pod.Status.Reason != ""
	return exit.Reason == "OOMKilled" || exit.Reason == "Error" && exit.ExitCode == exitKilled && !explained
}

func (r *run) eviction() (cause string, evicted bool) {
	// An evicted pod goes within seconds, and a drain may have taken the manager too. Since the
	// process ends cleanly on SIGTERM, the Job may count it either way.
	if r.pod == nil {
		return "its pod is gone, so it may also have been deleted", r.job.Status.Failed+r.job.Status.Succeeded > 0 && !r.timedOut()
	}
	cause, evicted = r.pod.Status.Message, r.pod.Status.Reason == v1alpha1.ReasonEvicted || r.turnedAway()
	for _, condition := range r.pod.Status.Conditions {
		if condition.Type == corev1.DisruptionTarget && condition.Status == corev1.ConditionTrue {
			cause, evicted = cmp.Or(cause, condition.Message), true
		}
	}
	return cause, evicted
}

func hindered(reason, what, cause, cure string) *work.Fault {
	return &work.Fault{Reason: reason, Message: fmt.Sprintf("A Job %s: %s %s", what, kube.Sentence(fmt.Sprintf("%.600s", cmp.Or(cause, reason))), cure)}
}

// lastWarning is empty if there is none. Exports go on even if events cannot be read.
func (p *pass) lastWarning(ctx context.Context, about client.Object) string {
	var events corev1.EventList
	warnings := client.MatchingFields{"involvedObject.uid": string(about.GetUID()), "type": corev1.EventTypeWarning}
	if err := p.live.List(ctx, &events, client.InNamespace(p.Namespace), warnings); err != nil {
		ctrl.LoggerFrom(ctx).Error(err, "Cannot list events", "about", about.GetName())
	}
	if len(events.Items) == 0 {
		return ""
	}
	return slices.MaxFunc(events.Items, func(a, b corev1.Event) int { return a.LastTimestamp.Compare(b.LastTimestamp.Time) }).Message
}
