package webhook

import (
	"fmt"
	"slices"

	"github.com/opencontainers/go-digest"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/imagestate"
	"github.com/imagevault/imagevault/internal/kube"
)

// lack is an image that a store does not have. It names no store if no policy applies to the image.
type lack struct {
	store, image string
	// running is set if the store has the tag, but not the digest that runs under it.
	running digest.Digest
}

func (m *memory) lackIn(store string, used slot) (_ lack, lacking bool) {
	record := m.recordOf(store, used.image)
	if !m.exported(record) {
		return lack{store: store, image: used.name}, true
	}
	running := used.run.Digest
	if running == "" || running.String() == record.Status.Digest {
		return lack{}, false
	}
	moved := lack{store, used.name, running}
	own := m.recordFor(moved)
	if !used.run.Foreign {
		return moved, !m.exported(own)
	}
	// A digest of another repository is usually a twin, but only a Job can tell.
	covered := imagestate.VerdictOn(record, running) == v1alpha1.DigestCovered
	return moved, !covered && !m.exported(own) && !m.exported(m.recordOf(store, m.parse(used.run.ReportedAs)))
}

// recordFor returns the ClusterImage whose export would end a lack, or nil.
func (m *memory) recordFor(l lack) *v1alpha1.ClusterImage {
	wanted := m.parse(l.image)
	if l.running != "" {
		wanted = m.parse(wanted.ref.At(l.running).String())
	}
	return m.recordOf(l.store, wanted)
}

func (s *survey) explain(l lack, namespaces []string) Gap {
	gap := Gap{Image: l.image, RunningDigest: l.running.String(), Store: l.store, Namespaces: namespaces}
	if err := s.parse(l.image).err; err != nil {
		gap.Reason, gap.Cause, gap.Cure = "InvalidReference", err.Error(), "Correct the image in the workload."
		return gap
	}
	if l.store == "" {
		gap.Reason, gap.Cause = "NotSelected", "No ImagePolicy selects this image in these pods."
		gap.Cure = "Create an ImagePolicy, or widen the selectors, includes or excludes of one."
		return gap
	}
	record := s.recordFor(l)
	if record != nil {
		gap.ClusterImage = record.Name
	}
	gap.Reason, gap.Cause, gap.Cure = diagnose(l, lookup[v1alpha1.ImageStore](s.stores, l.store), record)
	hasRoom := func(namespace string) bool { return !s.atLimit(namespace) }
	if gap.Reason == "NotRecorded" && !slices.ContainsFunc(namespaces, hasRoom) {
		gap.Reason, gap.Cause = "NamespaceAtLimit", s.limitNotice(namespaces[0])
		gap.Cure = "Mend or delete the failed ones, or wait for the others' exports."
	}
	if gap.Cure == "" {
		gap.Cure = s.cureByManager()
	}
	return gap
}

// diagnose looks at the store first: nothing is exported until that is mended, and with the manager
// down the image does not say so. It gives no cure where the rest is up to the manager.
func diagnose(l lack, store *v1alpha1.ImageStore, record *v1alpha1.ClusterImage) (reason, cause, cure string) {
	switch {
	case store == nil:
		return "StoreNotFound", fmt.Sprintf("ImageStore %s does not exist.", l.store), "Create it, or name another in the ImagePolicy."
	case store.Spec.Suspend:
		return "StoreSuspended", fmt.Sprintf("ImageStore %s is suspended.", l.store), "Set its spec.suspend to false."
	case !store.Ready():
		return "StoreNotReady", fmt.Sprintf("ImageStore %s is not ready: %s", l.store, kube.Ready(store.Status.Conditions).Message),
			"Mend the store; see: kubectl describe imagestore " + l.store
	case record == nil && l.running != "":
		return "TagMoved", "The tag is backed up, but pods run another digest under it.", ""
	case record == nil:
		return "NotRecorded", "No ClusterImage stands for it yet.", ""
	case record.Status.Phase == v1alpha1.PhaseExported:
		return "StoreReplaced", fmt.Sprintf("ImageStore %s was emptied or pointed elsewhere after its export.", l.store), ""
	}
	ready := kube.Ready(record.Status.Conditions)
	if record.Status.Phase == v1alpha1.PhaseFailed {
		return ready.Reason, ready.Message, fmt.Sprintf(
			`Mend that; then, to try again at once: kubectl annotate clusterimage %s --overwrite %s="$(date +%%s)"`, record.Name, v1alpha1.AnnotationRequestedAt)
	}
	// An image in the queue does not say that the Jobs before it are stuck.
	if trouble := store.JobsStuck(); trouble != nil {
		return "JobsUnhealthy", trouble.Message, "Mend what hinders the Jobs; see: kubectl describe imagestore " + l.store
	}
	return ready.Reason, ready.Message, ""
}

func (s *survey) cureByManager() string {
	switch {
	case s.manager == nil:
		return "Install imagevault's chart: there is no manager to export it."
	case !s.manager.Up():
		return fmt.Sprintf("Bring the manager back; see: kubectl describe -n %s deployment/%s", s.manager.Namespace, kube.Name)
	}
	return fmt.Sprintf("Wait for its export. If none comes, see: kubectl logs -n %s deployment/%s --all-pods", s.manager.Namespace, kube.Name)
}
