package jobs

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/backend"
	"github.com/imagevault/imagevault/internal/work"
)

// Peer is a store that a Job of another store reads.
type Peer struct {
	*v1alpha1.ImageStore
	Access Access
}

func (p *Peer) location() backend.Location {
	if p.Spec.Volume != nil {
		return backend.Location{Directory: work.FromDir}
	}
	return p.Access.location
}

func (p *Peer) mountIn(pod *corev1.PodSpec) {
	if volume := p.Spec.Volume; volume != nil {
		mount(pod, "from", work.FromDir, corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: volume.ClaimName}})
		mounts := pod.Containers[0].VolumeMounts
		mounts[len(mounts)-1].ReadOnly = true
	}
}

// overridesFor returns a copy of the store's settings for Jobs, with what a pod needs to reach the peer too. The peer
// may be nil.
func overridesFor(store *v1alpha1.ImageStore, peer *Peer) *v1alpha1.JobOverrides {
	own := store.Spec.Job.DeepCopy()
	if peer == nil {
		return own
	}
	theirs := peer.Spec.Job.DeepCopy()
	own.Labels = merged(theirs.Labels, own.Labels)
	own.Annotations = merged(theirs.Annotations, own.Annotations)
	own.NodeSelector = merged(theirs.NodeSelector, own.NodeSelector)
	own.Tolerations = append(own.Tolerations, theirs.Tolerations...)
	own.Affinity = cmp.Or(own.Affinity, theirs.Affinity)
	own.Env = append(slices.DeleteFunc(theirs.Env, func(variable corev1.EnvVar) bool {
		return slices.ContainsFunc(own.Env, func(other corev1.EnvVar) bool { return other.Name == variable.Name })
	}), own.Env...)
	// A pod has one service account and one user. They are the peer's if only the peer depends on them.
	if usesIdentity(peer.ImageStore) && !usesIdentity(store) {
		own.ServiceAccountName = theirs.ServiceAccountName
	}
	if peer.Spec.Volume != nil && store.Spec.Volume == nil {
		own.SecurityContext = theirs.SecurityContext
	}
	return own
}

func usesIdentity(store *v1alpha1.ImageStore) bool {
	return store.Spec.S3 != nil && store.Spec.S3.Identity != "" || usesAzureIdentity(store)
}

func usesAzureIdentity(store *v1alpha1.ImageStore) bool {
	return store.Spec.Azure != nil && store.Spec.Azure.Identity != ""
}

// claimToFollow returns the claim whose other pods a Job must join on their node, or "" if there is none. Of two such
// claims it is the source's, since a replica's is seldom mounted.
func claimToFollow(store *v1alpha1.ImageStore, access Access, peer *Peer) string {
	switch {
	case peer != nil && peer.Access.oneNode && (!access.oneNode || store.Spec.ReplicaOf == peer.Name):
		return peer.Spec.Volume.ClaimName
	case access.oneNode:
		return store.Spec.Volume.ClaimName
	}
	return ""
}
