package snapshot

import (
	"cmp"
	"encoding/json"
	"slices"

	"github.com/opencontainers/go-digest"
	corev1 "k8s.io/api/core/v1"

	"github.com/imagevault/imagevault/internal/store/snapshots"
	"github.com/imagevault/imagevault/internal/work"
	"github.com/imagevault/imagevault/internal/workload"
)

// These bound the JSON of the workloads that a snapshot records: for one image, so that it fits into an order,
// and for all images together, so that it fits into the lists and the manager's memory.
const (
	maxUsageBytes      = work.MaxOrderBytes / 2
	maxTotalUsageBytes = 8 << 20
)

// object identifies a workload.
type object struct{ namespace, kind, name string }

// use is one object's mention of an image.
type use struct {
	by object
	// digest is what a pod ran under a bare tag, if its node has said so.
	digest  digest.Digest
	running bool
}

// controllers maps the objects that only stand in for a workload, such as ReplicaSets, to their controllers.
type controllers map[object]object

// add returns the object that w's mentions are recorded under. For a pod that is its controller, so that replicas
// take no room.
func (c controllers) add(w workload.Workload) object {
	self := object{w.Namespace, w.Kind, w.Name}
	if w.Controller == nil || w.Controller.Kind == "Node" { // a static pod is a workload of its own
		return self
	}
	controller := object{w.Namespace, workload.Clip(w.Controller.Kind), workload.Clip(w.Controller.Name)}
	switch w.Kind {
	case "Pod":
		return controller
	case "ReplicaSet", "ReplicationController", "ControllerRevision", "Job":
		c[self] = controller
	}
	return self
}

func (c controllers) of(o object) object { return cmp.Or(c[o], o) }

// isRunning reports whether w is a pod that has started an image and has not ended, or a node, which runs its pause image.
func isRunning(w workload.Workload, image string) bool {
	pod := w.Pod
	if pod == nil || w.Past {
		return w.Origin == workload.OriginNode
	}
	statuses := slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses, pod.Status.EphemeralContainerStatuses)
	started := func(container string) bool {
		return slices.ContainsFunc(statuses, func(s corev1.ContainerStatus) bool { return s.Name == container && s.ImageID != "" })
	}
	return slices.ContainsFunc(slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers), func(c corev1.Container) bool {
		return workload.Original(&c, pod.Annotations) == image && started(c.Name)
	}) || slices.ContainsFunc(pod.Spec.EphemeralContainers, func(c corev1.EphemeralContainer) bool {
		return c.Image == image && started(c.Name)
	}) || pod.Status.Phase == corev1.PodRunning && slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool {
		return v.Image != nil && v.Image.Reference == image
	})
}

// assignWorkloads distributes the uses of a reference over its digests, which are newest first. A workload goes to each
// digest that its pods ran. If they ran none, it goes to the newest digest of its namespace.
func assignWorkloads(list []wanted, uses map[use]bool, controllers controllers) {
	running := make([]map[object]bool, len(list))
	record := func(at int, u use) {
		if running[at] == nil {
			running[at] = map[object]bool{}
		}
		by := controllers.of(u.by)
		running[at][by] = running[at][by] || u.running
	}
	hasDigest := map[object]bool{}
	for u := range uses {
		if u.digest != "" {
			record(slices.IndexFunc(list, func(w wanted) bool { return w.Running == u.digest }), u)
			hasDigest[controllers.of(u.by)] = true
		}
	}
	for u := range uses {
		if u.digest == "" && (u.running || !hasDigest[controllers.of(u.by)]) {
			record(max(0, slices.IndexFunc(list, func(w wanted) bool { return w.In(u.by.namespace) })), u)
		}
	}
	for at := range list {
		for by, runs := range running[at] {
			list[at].Workloads = append(list[at].Workloads, snapshots.Workload{Namespace: by.namespace, Kind: by.kind, Name: by.name, Running: runs})
		}
		slices.SortFunc(list[at].Workloads, byName)
	}
}

func byName(a, b snapshots.Workload) int {
	return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Name, b.Name))
}

// fitWorkloads applies the bounds. The images with the most workloads give way first.
func fitWorkloads(list []wanted) {
	for limit := maxUsageBytes; limit > 0; limit /= 2 {
		total := 0
		for i := range list {
			list[i].Usage = fitUsage(list[i].Usage, limit)
			total += sizeOf(list[i].Workloads)
		}
		if total <= maxTotalUsageBytes {
			return
		}
	}
}

// fitUsage omits workloads until the usage has about limit bytes. Namespaces take turns, so that a large one cannot
// displace the others, and each offers its running workloads first.
func fitUsage(usage snapshots.Usage, limit int) snapshots.Usage {
	if sizeOf(usage) <= limit {
		return usage
	}
	type candidate struct {
		snapshots.Workload
		turn int
	}
	var candidates []candidate
	turns := map[string]int{}
	for _, running := range []bool{true, false} {
		for _, w := range usage.Workloads {
			if w.Running == running {
				candidates = append(candidates, candidate{w, turns[w.Namespace]})
				turns[w.Namespace]++
			}
		}
	}
	slices.SortStableFunc(candidates, func(a, b candidate) int { return cmp.Compare(a.turn, b.turn) })
	var kept []snapshots.Workload
	room := limit - sizeOf(usage.Namespaces)
	for _, c := range candidates {
		if room -= sizeOf(c.Workload) + len(","); room >= 0 {
			kept = append(kept, c.Workload)
		}
	}
	slices.SortFunc(kept, byName)
	usage.OmittedWorkloads += len(usage.Workloads) - len(kept)
	usage.Workloads = kept
	return usage
}

func sizeOf(value any) int {
	encoded, _ := json.Marshal(value) // plain data always encodes
	return len(encoded)
}
