package imagestate

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/opencontainers/go-digest"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/manifest"
	"github.com/imagevault/imagevault/internal/work"
)

// nodeSaved is the result of a node whose Job succeeded.
const nodeSaved = "Saved"

// maxFromNodes bounds status.fromNodes.
const maxFromNodes = 8

// lostReasons are the failures after which nodes are worth a try. A rate limit is not among them, since it ends.
var lostReasons = []string{work.NotFound, "Unauthorized", "Unreachable", "Untrusted", work.NodeLocal}

// nodesToTry returns the nodes that may have something which the store lacks, now or after a delay.
func nodesToTry(image *v1alpha1.ClusterImage) (nodes []v1alpha1.NodeCopy) {
	status, lost := &image.Status, image.Status.Lost
	if lost == nil || lost.ContentPath == "" || !HasResult(image) || image.Requested() || image.Outrun() {
		return nil
	}
	for _, node := range lost.Nodes {
		saved := status.Phase == v1alpha1.PhaseExported && (slices.ContainsFunc(lost.Nodes, isSaved) || HoldsBuild(image, digest.Digest(lost.Digest)))
		addsPlatform := status.Missing != nil && slices.ContainsFunc(status.Missing.Platforms, func(missing string) bool {
			return manifest.Needs(node.Platform, missing, status.Platforms)
		})
		if (node.Result == "" || node.NextAttemptAt != nil) && (!saved || addsPlatform) {
			nodes = append(nodes, node)
		}
	}
	return nodes
}

// NextNode returns the node to save the image from now, or the zero value. It sets the timer for a node that is due later.
func NextNode(image *v1alpha1.ClusterImage, timer *kube.Timer) v1alpha1.NodeCopy {
	nodes := nodesToTry(image)
	slices.SortStableFunc(nodes, func(a, b v1alpha1.NodeCopy) int { return cmp.Compare(a.Attempts, b.Attempts) })
	for _, node := range nodes {
		if node.NextAttemptAt == nil || timer.DueOrRequeue(node.NextAttemptAt.Time) {
			return node
		}
	}
	return v1alpha1.NodeCopy{}
}

func hasResult(results ...string) func(v1alpha1.NodeCopy) bool {
	return func(node v1alpha1.NodeCopy) bool { return slices.Contains(results, node.Result) }
}

func isSaved(node v1alpha1.NodeCopy) bool    { return node.Result == nodeSaved }
func isNotSaved(node v1alpha1.NodeCopy) bool { return node.Result != nodeSaved }

// ClaimedOnNode assigns the image to an export Job on a node, and returns its entry in that Job's order.
func ClaimedOnNode(image *v1alpha1.ClusterImage, job, node string) work.Image {
	setJob(image, job)
	image.Status.Lost.Trying = node
	return work.Image{Reference: image.Spec.Image, Digest: image.Status.Lost.Digest, WantsIDs: image.Status.SideLoaded != nil}
}

// OnNode reports whether the image's Job reads it from a node.
func OnNode(image *v1alpha1.ClusterImage) bool {
	return image.Status.Lost != nil && image.Status.Lost.Trying != ""
}

// answeredOnNode applies the result of a Job on a node. That is no attempt at the registry, whose schedule stays.
func answeredOnNode(image *v1alpha1.ClusterImage, answer work.Answer, storeID string, now time.Time) {
	status, lost := &image.Status, image.Status.Lost
	node := &v1alpha1.NodeCopy{Name: lost.Trying}
	if i := slices.IndexFunc(lost.Nodes, func(listed v1alpha1.NodeCopy) bool { return listed.Name == lost.Trying }); i >= 0 {
		node = &lost.Nodes[i]
	}
	if answer.Digest == "" && answer.Fault != nil {
		nodeFailed(node, *answer.Fault, now)
		setJob(image, "")
		showLost(image, now)
		return
	}
	*node = v1alpha1.NodeCopy{Name: node.Name, Platform: node.Platform, Result: nodeSaved}
	if status.Digest != answer.Digest {
		status.FromNodes = nil
	}
	added := status.Phase != v1alpha1.PhaseExported || status.Digest != answer.Digest || status.Size != answer.Size
	if added && !slices.Contains(status.FromNodes, node.Name) && len(status.FromNodes) < maxFromNodes {
		status.FromNodes = append(status.FromNodes, node.Name)
	}
	recordStored(image, answer, storeID, now)
	status.Move = ""
	// A registry that does not answer may come back, with the other platforms and the signatures.
	if slices.Contains([]string{work.NotFound, work.NodeLocal, ReasonSideLoaded}, lost.Reason) {
		status.Attempts = 0
		status.NextAttemptAt = nil
	}
	setLastCopy(image, work.Fault{Reason: lost.Reason, Message: lost.Message}, now)
	setPhase(image, v1alpha1.PhaseExported, ReasonExported, describeHeld(status)+".", now)
}

// nodeFailed has a node tried again, unless it lacks the image.
func nodeFailed(node *v1alpha1.NodeCopy, fault work.Fault, now time.Time) {
	node.Result, node.Message, node.NextAttemptAt = fault.Reason, fault.Message, nil
	if fault.Reason != work.LayersDiscarded && fault.Reason != work.NotOnNode {
		node.Attempts++
		node.NextAttemptAt = at(now.Add(RetryDelay(node.Attempts)))
	}
}

// registryFailed notes whether the fault of an image that is not stored makes it lost.
func registryFailed(image *v1alpha1.ClusterImage, fault work.Fault) {
	status := &image.Status
	if !slices.Contains(lostReasons, fault.Reason) {
		status.Lost = nil
		return
	}
	status.Lost = cmp.Or(status.Lost, &v1alpha1.Lost{})
	status.Lost.Reason, status.Lost.Message = fault.Reason, kube.Sentence(fault.Message)
	forgetResults(status.Lost, isSaved) // the store has lost what they gave
}

// forgetResults has some nodes tried again.
func forgetResults(lost *v1alpha1.Lost, which func(v1alpha1.NodeCopy) bool) {
	if lost == nil {
		return
	}
	for i, node := range lost.Nodes {
		if which(node) {
			lost.Nodes[i] = v1alpha1.NodeCopy{Name: node.Name, Platform: node.Platform}
		}
	}
}

// contentPathSeen follows the store's setting.
func contentPathSeen(image *v1alpha1.ClusterImage, store *v1alpha1.ImageStore, now time.Time) {
	if lost := image.Status.Lost; lost != nil && store != nil && lost.ContentPath != store.NodeContentPath() {
		lost.ContentPath = store.NodeContentPath()
		forgetResults(lost, isNotSaved)
		showLost(image, now)
	}
}

// showLost adds to the failure of a lost image what the nodes have, and what to do about it. The failure of a repair
// keeps its own words.
func showLost(image *v1alpha1.ClusterImage, now time.Time) {
	lost := image.Status.Lost
	if lost == nil || image.Status.Phase != v1alpha1.PhaseFailed || image.Status.Damage != "" {
		return
	}
	reason, advice := adviseOnNodes(lost, image.Spec.Store)
	setPhase(image, v1alpha1.PhaseFailed, cmp.Or(reason, lost.Reason), lost.Message+advice, now)
}

// adviseOnNodes returns a reason only once every node has been tried.
func adviseOnNodes(lost *v1alpha1.Lost, store string) (reason, advice string) {
	if len(lost.Nodes) == 0 {
		return "", ""
	}
	if lost.ContentPath == "" {
		return "", fmt.Sprintf(" Node %s still runs it. To save it from there, let imagevault's namespace use hostPath volumes, and run: "+
			`kubectl patch imagestore %s --type merge -p '{"spec":{"saveFromNodes":{"enabled":true}}}'`, lost.Nodes[0].Name, store)
	}
	if i := slices.IndexFunc(lost.Nodes, hasResult("")); i >= 0 {
		return "", fmt.Sprintf(" Node %s still runs it, so a Job will try to save it from there.", lost.Nodes[i].Name)
	}
	// A node whose Job failed may yet have all of the image.
	if i := slices.IndexFunc(lost.Nodes, func(node v1alpha1.NodeCopy) bool { return node.NextAttemptAt != nil }); i >= 0 {
		return ReasonNodeJobFailed, fmt.Sprintf(" Node %s still runs it, but saving it from there failed: %s", lost.Nodes[i].Name, kube.Sentence(lost.Nodes[i].Message))
	}
	const fix = " Keep its pods running, since no other node can pull it. Build it again, or have an administrator store a copy from elsewhere with imagevault import."
	if i := slices.IndexFunc(lost.Nodes, hasResult(work.LayersDiscarded)); i >= 0 {
		return work.LayersDiscarded, fmt.Sprintf(" Node %s runs it, but has discarded its layers after unpacking them, as nodes on EKS do, "+
			"and they cannot be rebuilt with their digests.%s", lost.Nodes[i].Name, fix)
	}
	if i := slices.IndexFunc(lost.Nodes, hasResult(work.NotOnNode)); i >= 0 {
		return work.NotOnNode, fmt.Sprintf(" Node %s ran it, but containerd's content directory there does not have it.%s", lost.Nodes[i].Name, fix)
	}
	return "", ""
}
