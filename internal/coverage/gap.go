package coverage

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/opencontainers/go-digest"
	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/imagestate"
	"github.com/imagevault/imagevault/internal/inventory"
	"github.com/imagevault/imagevault/internal/kube"
)

const reasonNotSelected = "NotSelected"

// missingImage is an image that a store does not have. The store is empty if no policy applies to the image.
type missingImage struct {
	store, image string
	// running is set if the store has the tag, but not the digest that runs under it.
	running digest.Digest
	// build is set if the store has the tag, but not this side-loaded build that runs under it.
	build digest.Digest
	// platform is set if the store has the image, but not for this platform of a node that runs it.
	platform string
}

// missingFrom reports whether a store lacks a container's image, the digest that it runs under that name, or the
// part of it for one of the nodes' platforms.
func missingFrom(cluster *inventory.Inventory, store string, image inventory.ContainerImage, platforms ...string) (_ missingImage, isMissing bool) {
	missing, isMissing := digestMissingFrom(cluster, store, image)
	if isMissing || len(platforms) == 0 {
		return missing, isMissing
	}
	missing = missingImage{store: store, image: image.Name, running: missing.running}
	if !cluster.Exported(missing.clusterImage(cluster)) {
		missing.running = "" // the tag covers the digest
	}
	for _, missing.platform = range platforms {
		if lacksPlatform(missing.clusterImage(cluster), missing.platform) {
			return missing, true
		}
	}
	return missingImage{}, false
}

func digestMissingFrom(cluster *inventory.Inventory, store string, image inventory.ContainerImage) (_ missingImage, isMissing bool) {
	clusterImage := cluster.ClusterImageFor(store, image.Image)
	if !cluster.Exported(clusterImage) {
		return missingImage{store: store, image: image.Name}, true
	}
	if image.SideLoaded && !imagestate.HoldsBuild(clusterImage, image.DigestOnNode()) {
		return missingImage{store: store, image: image.Name, build: image.DigestOnNode()}, true
	}
	running := image.Run.Digest
	if image.SideLoaded || running == "" || running.String() == clusterImage.Status.Digest {
		return missingImage{}, false
	}
	moved := missingImage{store: store, image: image.Name, running: running}
	digestExported := cluster.Exported(moved.clusterImage(cluster))
	if !image.Run.Foreign {
		return moved, !digestExported
	}
	// A digest of another repository usually has the same content, but only a Job can tell.
	cover := missingImage{store: store, image: image.Name, running: imagestate.CoveredBy(clusterImage, running)}
	covered := cover.running != "" && (cover.running.String() == clusterImage.Status.Digest || cluster.Exported(cover.clusterImage(cluster)))
	return moved, !covered && !digestExported && !cluster.Exported(cluster.ClusterImageFor(store, cluster.Parse(image.Run.ReportedAs)))
}

// clusterImage returns the ClusterImage whose export would supply what is missing, or nil.
func (m missingImage) clusterImage(cluster *inventory.Inventory) *v1alpha1.ClusterImage {
	wanted := cluster.Parse(m.image)
	if m.running != "" {
		wanted = cluster.Parse(wanted.Ref.At(m.running).String())
	}
	return cluster.ClusterImageFor(m.store, wanted)
}

// explain says why an image has no backup, and how to fix that.
func (s *survey) explain(missing missingImage, namespaces []string) Gap {
	gap := Gap{Image: missing.image, RunningDigest: missing.running.String(), Store: missing.store, Namespaces: namespaces}
	if err := s.cluster.Parse(missing.image).Err; err != nil {
		gap.Reason = "InvalidReference"
		gap.Cause = err.Error()
		gap.Cure = "Correct the image in the workload."
		return gap
	}
	if missing.store == "" {
		gap.Reason = reasonNotSelected
		gap.Cause = "No ImagePolicy selects this image in these pods."
		gap.Cure = "Create an ImagePolicy, or widen the selectors, includes or excludes of one."
		return gap
	}
	clusterImage := missing.clusterImage(s.cluster)
	if clusterImage != nil {
		gap.ClusterImage = clusterImage.Name
	}
	if missing.build != "" {
		explainBuild(&gap, missing, clusterImage)
		return gap
	}
	if missing.platform != "" {
		explainPlatform(&gap, missing.platform)
		return gap
	}
	gap.Reason, gap.Cause, gap.Cure = diagnose(missing, s.cluster.Store(missing.store), clusterImage)
	hasRoom := func(namespace string) bool { return !s.cluster.AtLimit(namespace) }
	if gap.Reason == "NotRecorded" && !slices.ContainsFunc(namespaces, hasRoom) {
		gap.Reason = "NamespaceAtLimit"
		gap.Cause = s.cluster.LimitMessage(namespaces[0])
		gap.Cure = fmt.Sprintf("Correct or delete the failed ones, or wait for the others' exports; see: kubectl get clusterimages -l %s=%s",
			v1alpha1.LabelFirstSeenIn, namespaces[0])
	}
	if gap.Cure == "" {
		gap.Cure = s.adviceOnManager()
	}
	return gap
}

func sortGaps(gaps []Gap) {
	slices.SortFunc(gaps, func(a, b Gap) int {
		return cmp.Or(cmp.Compare(a.Image, b.Image), cmp.Compare(a.RunningDigest, b.RunningDigest), cmp.Compare(a.Store, b.Store), cmp.Compare(a.Cause, b.Cause))
	})
}

// diagnose looks at the store first: nothing is exported until that is fixed, and while the manager is
// down the ClusterImage does not say so. The fix is empty if the rest is up to the manager.
func diagnose(missing missingImage, store *v1alpha1.ImageStore, clusterImage *v1alpha1.ClusterImage) (reason, cause, fix string) {
	switch {
	case store == nil:
		return "StoreNotFound", fmt.Sprintf("ImageStore %s does not exist.", missing.store), "Create it, or name another in the ImagePolicy."
	case store.Spec.Suspend:
		return "StoreSuspended", fmt.Sprintf("ImageStore %s is suspended.", missing.store), "Set its spec.suspend to false."
	case !store.Ready():
		return "StoreNotReady", fmt.Sprintf("ImageStore %s is not ready: %s", missing.store, kube.Ready(store.Status.Conditions).Message),
			"Repair the store; see: kubectl describe imagestore " + missing.store
	case clusterImage == nil && missing.running != "":
		return "TagMoved", "The tag is backed up, but pods run another digest under it.", ""
	case clusterImage == nil:
		return "NotRecorded", "No ClusterImage stands for it yet.", ""
	case clusterImage.Status.Phase == v1alpha1.PhaseExported:
		return "StoreReplaced", fmt.Sprintf("ImageStore %s was emptied or pointed elsewhere after its export.", missing.store), ""
	}
	ready := kube.Ready(clusterImage.Status.Conditions)
	if clusterImage.Status.Phase == v1alpha1.PhaseFailed {
		return ready.Reason, ready.Message, fmt.Sprintf(
			`Remove that cause; then, to try again at once: kubectl annotate clusterimage %s --overwrite %s="$(date +%%s)"`, clusterImage.Name, v1alpha1.AnnotationRequestedAt)
	}
	// An image in the queue does not say that the Jobs before it are stuck.
	if trouble := store.JobsStuck(); trouble != nil {
		return "JobsUnhealthy", trouble.Message, "Remove what hinders the Jobs; see: kubectl describe imagestore " + missing.store
	}
	if wait := meta.FindStatusCondition(clusterImage.Status.Conditions, v1alpha1.ConditionWaiting); wait != nil {
		return ready.Reason, wait.Message, ""
	}
	return ready.Reason, ready.Message, ""
}

// adviceOnManager is the fix for an image that only waits for the manager.
func (s *survey) adviceOnManager() string {
	switch {
	case s.manager == nil:
		return "Install imagevault's chart: there is no manager to export it."
	case !s.manager.Up():
		return fmt.Sprintf("Bring the manager back; see: kubectl describe -n %s deployment/%s", s.manager.Namespace, kube.Name)
	}
	return fmt.Sprintf("Wait for its export. If none comes, see: kubectl logs -n %s deployment/%s --all-pods", s.manager.Namespace, kube.Name)
}
