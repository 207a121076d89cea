// Package verdict applies a policy to a pod's images: which of them hold the pod back, why, and which
// digests they are pinned to. Admission, the gate controller and `imagevault status` all ask it, so they agree.
package verdict

import (
	"slices"
	"strings"
	"time"

	"github.com/opencontainers/go-digest"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/bypass"
	"github.com/imagevault/imagevault/internal/imagestate"
	"github.com/imagevault/imagevault/internal/inventory"
	"github.com/imagevault/imagevault/internal/policy"
)

// Check finds the images that the policy includes and that are not exported. Blocking ones hold the pod
// back, and excused ones may run all the same. It trusts nothing in the pod that its author could forge.
func Check(cluster *inventory.Inventory, rules *policy.Policy, pod *inventory.Pod, images []inventory.ContainerImage) (blocking, excused []Finding) {
	now := cluster.Clock.Now()
	for i, image := range images {
		if slices.ContainsFunc(images[:i], func(earlier inventory.ContainerImage) bool { return earlier.Written == image.Written }) {
			continue
		}
		if image.Err == nil && (cluster.Exported(cluster.ClusterImageFor(rules.Spec.Store, image.Image)) ||
			!rules.Includes(image.Ref) || rules.Excepts(image.Ref, pod.Namespace, now)) {
			continue
		}
		f := Examine(cluster, rules.Spec.Store, pod.Namespace, image.Image)
		if image.Err == nil {
			f.excuse = excuseFor(cluster, rules, pod.Namespace, f, now)
		}
		if f.excuse == "" {
			blocking = append(blocking, f)
		} else {
			excused = append(excused, f)
		}
	}
	return blocking, excused
}

// excuseFor says why an image may run without a backup. It returns "" if it may not.
func excuseFor(cluster *inventory.Inventory, rules *policy.Policy, namespace string, f Finding, now time.Time) string {
	ran := cluster.Runs.Recent(namespace, f.Ref, now)
	if !ran && f.ClusterImage != nil && f.ClusterImage.Status.Digest != "" {
		pinned := f.Ref.At(digest.Digest(f.ClusterImage.Status.Digest))
		ran = cluster.Runs.Recent(namespace, pinned, now)
	}
	if ran {
		return "it already runs in this namespace"
	}
	store := cluster.Store(f.Store)
	if rules.Spec.WhenStoreUnavailable == v1alpha1.OutageAdmit && (store == nil || !store.Ready() || store.Refilling()) {
		return "the store is unavailable"
	}
	return ""
}

// StoreStuck reports whether a store will take no image until somebody fixes something.
func StoreStuck(cluster *inventory.Inventory, name string) bool {
	store := cluster.Store(name)
	return imagestate.Obstacle(store).Reason != "" || store.JobsStuck() != nil
}

// CanWait reports whether a new pod can be given a scheduling gate instead of being denied. It cannot if
// it already has a node, or has an invalid image, which no export would ever fix.
func CanWait(cluster *inventory.Inventory, rules *policy.Policy, pod *inventory.Pod, blocking []Finding) bool {
	return rules.Spec.Mode == v1alpha1.ModeWait && cluster.PatchPods && pod.Node == "" &&
		!slices.ContainsFunc(blocking, func(f Finding) bool { return f.Err != nil })
}

// Spared reports whether no pod of the namespace is held back now, because it is exempt or has a bypass.
func Spared(cluster *inventory.Inventory, namespace string) bool {
	if cluster.Exempt().Has(namespace) {
		return true
	}
	configuration := cluster.Configuration()
	if configuration == nil {
		return false
	}
	_, open := bypass.Unexpired(configuration, cluster.Clock.Now())[namespace]
	return open
}

// Pin returns the image with its exported digest added, or "" if the policy does not pin it. Until the
// image is exported, a pod gets the digest that its siblings run, so that it can replace one of them.
func Pin(cluster *inventory.Inventory, rules *policy.Policy, pod *inventory.Pod, image *inventory.Image) string {
	if !rules.Spec.PinDigests || pod.ComparedBy != "" || image.Err != nil || image.Ref.Digest != "" || !rules.Includes(image.Ref) {
		return ""
	}
	pinned := cluster.Runs.SiblingDigest(pod, image.Ref, cluster.Clock.Now()).String()
	if clusterImage := cluster.ClusterImageFor(rules.Spec.Store, image); cluster.Exported(clusterImage) {
		pinned = clusterImage.Status.Digest
	} else if pinned == "" {
		return ""
	}
	// An implied ":latest" is spelled out, so that globs see the same tag afterwards.
	name := image.Written
	if !strings.HasSuffix(name, ":"+image.Ref.Tag) {
		name += ":" + image.Ref.Tag
	}
	return name + "@" + pinned
}
