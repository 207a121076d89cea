package webhook

import (
	"fmt"
	"slices"

	"github.com/imagevault/imagevault/api/v1alpha1"
)

// record is all that happens under Capture. Beside a strict policy's validation it records for that,
// whose own entry must not carry the token.
func (a *admitter) record(r request) (d decision) {
	slots := r.slots()
	if r.rules.Strict() && !r.pod.mirror {
		// Nearly every pod has only exported images, and is spared the look at the bypasses.
		if blocking, excused := a.judge(r.rules, r.pod, slots); len(blocking)+len(excused) > 0 && !slices.Contains(a.openNamespaces(), r.pod.Namespace) {
			a.recordSlots(r, slots, blocking)
			return d // validation does the talking
		}
	}
	a.recordSlots(r, slots, nil)
	for _, s := range slots {
		if s.err != nil {
			d.warnings = append(d.warnings, fmt.Sprintf("imagevault cannot back up an %v", s.err))
		} else if r.rules.Includes(s.ref) && a.recordOf(r.rules.Spec.Store, s.image) == nil && a.atLimit(r.pod.Namespace) {
			d.warnings = append(d.warnings, fmt.Sprintf("imagevault records %s only once it runs: %s", s.name, a.limitNotice(r.pod.Namespace)))
		}
	}
	return d
}

// slots are those that the request asks to run.
func (r request) slots() []slot {
	if r.old != nil && r.old.gated() && !r.pod.gated() {
		return r.pod.slots // whoever lifts the gate asks to run them all
	}
	return r.pod.changedSince(r.old)
}

func (a *admitter) findings(r request, slots []slot) (blocking, excused []finding) {
	blocking, excused = a.judge(r.rules, r.pod, slots)
	for _, findings := range [][]finding{blocking, excused} {
		for i := range findings {
			findings[i].dryRun = r.dryRun
		}
	}
	return blocking, excused
}

// advise never denies, even if the policy has just become strict: its entry does not yet spare the
// exempt namespaces, and pods are not yet given gates.
func (a *admitter) advise(r request) (d decision) {
	if r.rules.Spec.Mode == v1alpha1.ModeCapture || r.pod.mirror {
		return a.record(r)
	}
	slots := r.pod.changedSince(r.old)
	blocking, excused := a.findings(r, slots)
	a.recordSlots(r, slots, nil)
	if len(blocking) > 0 && r.mayWrite() && !slices.Contains(a.exempt(), r.pod.Namespace) {
		a.warner.wouldDeny(r, blocking)
	}
	return decision{warnings: warnings(r.rules, append(excused, blocking...))}
}

// validate sees a pod after every injector has had its turn. It only decides.
func (a *admitter) validate(r request) decision {
	if !r.rules.Strict() || r.pod.mirror {
		return a.advise(r)
	}
	blocking, excused := a.findings(r, r.slots())
	d := decision{warnings: warnings(r.rules, excused)}
	if len(blocking) > 0 && (!a.mayWait(r, blocking) || !r.pod.gated()) {
		d.denial = fmt.Sprintf("ImagePolicy %s admits only images that are backed up: %s", r.rules.Name, describe(blocking))
	}
	return d
}

// mayWait reports whether a gate can stand in for a denial.
func (m *memory) mayWait(r request, blocking []finding) bool {
	return r.rules.Spec.Mode == v1alpha1.ModeWait && m.PatchPods && r.old == nil && !r.pod.bound &&
		!slices.ContainsFunc(blocking, func(f finding) bool { return f.err != nil })
}

func (a *admitter) recordSlots(r request, slots []slot, awaited []finding) {
	for _, s := range slots {
		if s.err == nil && r.mayWrite() && r.rules.Includes(s.ref) {
			isAwaited := slices.ContainsFunc(awaited, func(f finding) bool { return f.name == s.name })
			a.requested(s.image, r.rules.Spec.Store, r.pod.request(isAwaited))
		}
	}
}
