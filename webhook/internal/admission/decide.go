package admission

import (
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/inventory"
	"github.com/imagevault/imagevault/internal/podpatch"
	"github.com/imagevault/imagevault/internal/policy"
	"github.com/imagevault/imagevault/internal/verdict"
)

// request asks to admit one pod under one policy.
type request struct {
	rules *policy.Policy
	// old is nil if the pod is being created.
	pod, old *inventory.Pod
	// owner is the pod's controller, or nil.
	owner  *metav1.OwnerReference
	dryRun bool
	// authentic is true if the call had the token, and so came from the API server.
	authentic bool
}

// mayHaveEffects reports whether the request may lead to ClusterImages and events.
func (r request) mayHaveEffects() bool { return r.authentic && !r.dryRun }

// images returns those that the request asks to run.
func (r request) images() []inventory.ContainerImage {
	if r.old != nil && r.old.Gated() && !r.pod.Gated() {
		return r.pod.Images // whoever lifts the gate asks to run them all
	}
	return r.pod.ChangedSince(r.old)
}

// decision is the answer to a request. The zero value admits the pod unchanged.
type decision struct {
	denial   string
	warnings []string
	patch    podpatch.Patch
	// waited is the time spent on waiting for exports, which says nothing about the webhook's speed.
	waited time.Duration
}

// record hands the pod's images to the recorder, and always admits. Under Capture it is all that
// happens. Under a strict policy it runs beside validate, whose entry must not carry the token.
func (h *Handler) record(r request) (d decision) {
	cluster := h.Inventory
	images := r.images()
	if r.rules.Strict() && !r.pod.Mirror {
		// The bypasses are parsed last, because nearly every pod has only exported images.
		blocking, excused := verdict.Check(cluster, r.rules, r.pod, images)
		if len(blocking)+len(excused) > 0 && !verdict.Spared(cluster, r.pod.Namespace) {
			h.reportImages(r, images, blocking)
			return d // validate gives the denial or the warnings
		}
	}
	h.reportImages(r, images, nil)
	for _, image := range images {
		if image.Err != nil {
			d.warnings = append(d.warnings, fmt.Sprintf("imagevault cannot back up an %v", image.Err))
		} else if r.rules.Includes(image.Ref) && cluster.ClusterImageFor(r.rules.Spec.Store, image.Image) == nil && cluster.AtLimit(r.pod.Namespace) {
			d.warnings = append(d.warnings, fmt.Sprintf("imagevault records %s only once it runs: %s%s",
				image.Name, cluster.LimitMessage(r.pod.Namespace), verdict.SeeStatus(r.pod.Namespace)))
		}
	}
	return d
}

// advise records and warns. It never denies, even if the policy has just become strict: this entry
// does not skip the exempt namespaces, and pods are not yet given gates.
func (h *Handler) advise(r request) decision {
	if r.rules.Spec.Mode == v1alpha1.ModeCapture || r.pod.Mirror {
		return h.record(r)
	}
	images := r.pod.ChangedSince(r.old)
	blocking, excused := h.check(r, images)
	h.reportImages(r, images, nil)
	if len(blocking) > 0 && r.mayHaveEffects() && !h.Inventory.Exempt().Has(r.pod.Namespace) {
		h.Warner.WouldDeny(r.rules.Name, r.pod, r.owner, blocking)
	}
	return decision{warnings: verdict.Warnings(r.rules, append(excused, blocking...))}
}

// validate denies a pod whose images are not exported, unless it waits behind the gate. It sees the pod
// after every mutating webhook has run.
func (h *Handler) validate(r request) decision {
	if !r.rules.Strict() || r.pod.Mirror {
		return h.advise(r)
	}
	blocking, excused := h.check(r, r.images())
	d := decision{warnings: verdict.Warnings(r.rules, excused)}
	waits := r.pod.Gated() && h.canWait(r, blocking)
	if len(blocking) > 0 && !waits {
		d.denial = fmt.Sprintf("ImagePolicy %s admits only images that are backed up: %s", r.rules.Name, verdict.Describe(blocking))
		h.logDecision(r, "Denied a pod", "reason", d.denial)
	}
	return d
}

// mutate pins images and gates pods. It adds only what is missing, so the API server may call it again.
func (h *Handler) mutate(r request) (d decision) {
	if r.pod.Mirror {
		return d
	}
	changed := r.pod.ChangedSince(r.old)
	for _, image := range changed {
		if pinned := verdict.Pin(h.Inventory, r.rules, r.pod, image.Image); pinned != "" {
			d.patch = append(d.patch, podpatch.ReplaceImage(image, pinned)...)
			h.logDecision(r, "Pinned an image", "image", pinned)
		}
	}
	if len(d.patch) > 0 {
		h.reportImages(r, changed, nil) // later calls will no longer see the bare tags
	}
	if h.needsGate(r, changed) {
		d.patch = append(d.patch, podpatch.AddGate(r.pod)...)
		h.logDecision(r, "Gated a pod", "gate", v1alpha1.SchedulingGate)
	}
	return d
}

func (h *Handler) needsGate(r request, images []inventory.ContainerImage) bool {
	// An invalid image is left to validate, because another mutating webhook may yet replace it.
	if r.pod.Gated() || !h.canWait(r, nil) {
		return false
	}
	blocking, excused := verdict.Check(h.Inventory, r.rules, r.pod, images)
	// An excuse that rests on a pod which has ended may not hold in validate: that call can reach a newer
	// replica, which never saw the pod. The gate keeps it from denying.
	return len(blocking) > 0 || slices.ContainsFunc(excused, func(f verdict.Finding) bool {
		return h.Inventory.Runs.RecentlyEnded(r.pod.Namespace, f.Ref, h.Inventory.Clock.Now())
	})
}

// canWait reports whether a gate can stand in for a denial. Kubernetes lets only a new pod be given one.
func (h *Handler) canWait(r request, blocking []verdict.Finding) bool {
	return r.old == nil && verdict.CanWait(h.Inventory, r.rules, r.pod, blocking)
}

// check returns findings whose messages are worded for this request.
func (h *Handler) check(r request, images []inventory.ContainerImage) (blocking, excused []verdict.Finding) {
	blocking, excused = verdict.Check(h.Inventory, r.rules, r.pod, images)
	for _, findings := range [][]verdict.Finding{blocking, excused} {
		for i := range findings {
			findings[i].DryRun = r.dryRun
		}
	}
	return blocking, excused
}

// reportImages tells the recorder of the images that the policy includes, and which of them block the pod.
func (h *Handler) reportImages(r request, images []inventory.ContainerImage, blocking []verdict.Finding) {
	for _, image := range images {
		if image.Err == nil && r.mayHaveEffects() && r.rules.Includes(image.Ref) {
			awaited := slices.ContainsFunc(blocking, func(f verdict.Finding) bool { return f.Name == image.Name })
			h.Recorder.Requested(image.Image, r.rules.Spec.Store, r.pod.Request(awaited))
		}
	}
}

// logDecision names the owner too, because a new pod may have no name yet.
func (h *Handler) logDecision(r request, message, key, value string) {
	if !h.logLimit.AllowN(h.Inventory.Clock.Now(), 1) {
		return
	}
	owner := ""
	if r.owner != nil {
		owner = r.owner.Kind + "/" + r.owner.Name
	}
	h.Log.Info(message, "namespace", r.pod.Namespace, "pod", r.pod.Name, "owner", owner, "policy", r.rules.Name, "dryRun", r.dryRun, key, value)
}
