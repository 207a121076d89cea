package simulation

import (
	"cmp"
	"fmt"
	"slices"
	"sync"

	"github.com/opencontainers/go-digest"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/kubetest"
	"github.com/imagevault/imagevault/internal/store"
	"github.com/imagevault/imagevault/internal/store/recovery"
	"github.com/imagevault/imagevault/internal/store/snapshots"
	"github.com/imagevault/imagevault/internal/store/verify"
	"github.com/imagevault/imagevault/test/wire"
)

// audit holds the manager to its promises. It goes by the store and by what really happened, and
// uses none of the manager's own rules.
type audit struct {
	*world
	// reported has each tag with each digest that a node gave for a container made from it.
	reported sets.Set[imageref.Ref]
	// owed has the digests that ran, as repository@digest.
	owed []imageref.Ref
	// wanted has the digest that a pod or a kept ClusterImage was seen to have a backup of.
	wanted map[string]imageref.Ref

	mutex sync.Mutex
	// exported has every digest that a Job has stored, as repository@digest.
	exported sets.Set[imageref.Ref]
}

func newAudit(w *world) *audit {
	return &audit{world: w, reported: sets.New[imageref.Ref](), wanted: map[string]imageref.Ref{}, exported: sets.New[imageref.Ref]()}
}

func (a *audit) ran(c *container) {
	if c.reference.Digest != "" {
		a.owed = append(a.owed, c.reference.At(c.reference.Digest))
		return
	}
	if c.reported.Repository() == c.reference.Repository() {
		a.owed = append(a.owed, c.reported)
	}
}

// mayReport notes a status that the kubelet writes. A container's imageID changes when its node pulls a twin.
func (a *audit) mayReport(c *container) {
	tag := c.reference
	if tag.Digest == "" {
		tag.Digest = a.parse(c.status().ImageID).Digest
		a.reported.Insert(tag)
	}
}

func (a *audit) answered(order wire.Order, report wire.Report) {
	a.mutex.Lock()
	defer a.mutex.Unlock()
	for _, answer := range report.Answers {
		if ref, _ := imageref.Parse(order.Images[answer.Index].Reference); answer.Digest != "" {
			a.exported.Insert(ref.At(digest.Digest(answer.Digest)))
		}
	}
}

// unpaid lists the digests that ran and can still be fetched, but that no Job has stored.
func (a *audit) unpaid() []imageref.Ref {
	a.mutex.Lock()
	defer a.mutex.Unlock()
	return slices.DeleteFunc(slices.Clone(a.owed), func(ref imageref.Ref) bool { return a.exported.Has(ref) || a.upstream.deleted[ref] })
}

// awaitRecorded waits until every digest that ran is stored, or is in some ClusterImage. It takes no Job.
func (a *audit) awaitRecorded() {
	for _, ref := range a.unpaid() {
		kubetest.Eventually(a.t, fmt.Sprint(ref, ", which ran, is recorded"), func() bool {
			return slices.ContainsFunc(a.images(), func(image v1alpha1.ClusterImage) bool {
				own, running := a.parse(image.Spec.Image), image.Status.Running
				return own.At(own.Digest) == ref && image.Status.LastUsedAt != nil || running != nil && own.At(digest.Digest(running.Digest)) == ref
			}) || !slices.Contains(a.unpaid(), ref)
		})
	}
}

func (a *audit) open() *store.Store {
	s, err := store.Open(a.t.Context(), a.disk.backend)
	require.NoError(a.t, err)
	return s
}

// find tries three times, since a read is many requests and a Job may change holds between them.
func (a *audit) find(s *store.Store, ref imageref.Ref) (err error) {
	for range 3 {
		if _, err = s.Find(a.t.Context(), ref); err == nil {
			break
		}
	}
	return err
}

// checkAlways is what must hold at any moment.
func (a *audit) checkAlways() {
	s, images := a.open(), a.images()
	a.checkTags(s)
	for i := range images {
		a.checkImage(s, &images[i])
	}
	a.checkWanted(s, images)
}

func (a *audit) checkTags(s *store.Store) {
	holds, err := s.Holds(a.t.Context())
	require.NoError(a.t, err)
	for _, hold := range holds {
		if hold.Reference.Digest == "" {
			a.upstream.requireMeant(hold.Reference, hold.Digest, "a hold")
		}
	}
	for _, tag := range a.upstream.tags() {
		if d, err := s.Tagged(a.t.Context(), tag); !store.Lacks(err) {
			require.NoError(a.t, err)
			a.upstream.requireMeant(tag, d, "the store")
		}
	}
}

func (a *audit) checkImage(s *store.Store, image *v1alpha1.ClusterImage) {
	ref, status := a.parse(image.Spec.Image), &image.Status
	if ref.Digest != "" {
		require.Contains(a.t, a.upstream.runs, ref.At(ref.Digest), "%s names a digest that its repository never had", image.Name)
	}
	if running := status.Running; running != nil && !running.Tried {
		ran := ref
		ran.Digest = digest.Digest(running.Digest)
		require.True(a.t, a.reported.Has(ran), "%s says that %s runs, which no node has said", image.Name, ran)
	}
	// A restored status is the one case in which the manager has yet to correct what it did not write.
	if status.Phase != v1alpha1.PhaseExported || status.ExportedUID != image.UID {
		return
	}
	if err := cmp.Or(a.find(s, ref), a.find(s, ref.At(digest.Digest(status.Digest)))); err != nil {
		var now v1alpha1.ClusterImage
		require.NoError(a.t, client.IgnoreNotFound(a.Get(a.t.Context(), client.ObjectKeyFromObject(image), &now)))
		unchanged := now.Status.Phase == v1alpha1.PhaseExported && now.Status.ExportedAt.Equal(status.ExportedAt) && now.Status.Digest == status.Digest
		require.False(a.t, unchanged, "%s says Exported, but cannot be restored: %v", image.Name, err)
	}
}

// checkWanted follows each running container and each kept ClusterImage from when it is first seen to have a backup.
func (a *audit) checkWanted(s *store.Store, images []v1alpha1.ClusterImage) {
	wanted, backedUp := map[string]imageref.Ref{}, sets.New[imageref.Ref]()
	for _, image := range images {
		if status := image.Status; status.Phase == v1alpha1.PhaseExported && status.ExportedUID == image.UID && status.Disuse == nil {
			stored := a.parse(image.Spec.Image).At(digest.Digest(status.Digest))
			backedUp.Insert(stored)
			if image.Spec.Keep {
				wanted[image.Name] = stored
			}
		}
	}
	for _, p := range a.pods.live {
		// Once a pod names another image, its old container is on its way out.
		if c := p.container; c != nil && c.reference == a.pods.reference(p) && c.reported == a.parse(c.status().ImageID) {
			runs := c.reference.At(cmp.Or(c.reference.Digest, c.reported.Digest))
			if _, known := a.wanted[c.id]; known || backedUp.Has(runs) && (c.reference.Digest != "" || runs == c.reported) {
				wanted[c.id] = runs
			}
		}
	}
	for owner, ref := range wanted {
		require.NoError(a.t, a.find(s, ref), "%s was deleted, although %s wants it", ref, owner)
	}
	a.wanted = wanted
}

func (a *audit) forgetWanted() { clear(a.wanted) }

// mayStay reports whether retention may leave an image alone: something wants it or its digest.
func (a *audit) mayStay(image *v1alpha1.ClusterImage, all []v1alpha1.ClusterImage) bool {
	ref := a.parse(image.Spec.Image)
	stored := ref.At(cmp.Or(digest.Digest(image.Status.Digest), ref.Digest))
	for _, p := range a.pods.live {
		named := a.pods.reference(p)
		if named == ref || named.At(named.Digest) == stored && named.Digest != "" || p.container != nil && p.container.image.digests.Has(stored.String()) {
			return true
		}
	}
	return image.Spec.Keep || ref.Digest != "" && slices.ContainsFunc(all, func(other v1alpha1.ClusterImage) bool {
		tag := a.parse(other.Spec.Image)
		return tag.Digest == "" && tag.At(digest.Digest(other.Status.Digest)) == stored
	})
}

// checkAtRest is what must hold once the manager has done all that it can.
func (a *audit) checkAtRest() {
	require.Empty(a.t, a.unpaid(), "these ran and can be fetched, but were never stored")
	s := a.open()
	for _, ref := range a.owed {
		if !a.retaining && !a.upstream.deleted[ref] {
			require.NoError(a.t, a.find(s, ref), "%s ran", ref)
		}
	}
	for _, image := range a.images() {
		ref := a.parse(image.Spec.Image)
		if image.Status.Phase == v1alpha1.PhaseExported {
			require.NoError(a.t, a.find(s, ref), "%s says Exported", image.Name)
		} else if _, fetchable := a.upstream.resolve(ref); fetchable && image.Spec.Keep {
			a.t.Errorf("%s is kept and can be fetched, but is %s", image.Name, image.Status.Phase)
		}
	}
	a.checkSnapshots(s)
	lost, err := recovery.LostImages(a.t.Context(), s)
	require.NoError(a.t, err)
	require.Empty(a.t, lost, "verify would say that these have lost their holds")
	holds, err := s.Holds(a.t.Context())
	require.NoError(a.t, err)
	require.Zero(a.t, verify.New(s, verify.Content).Verify(a.t.Context(), holds...))
}

func (a *audit) checkSnapshots(s *store.Store) {
	all, err := snapshots.List(a.t.Context(), s)
	require.NoError(a.t, err)
	for _, snapshot := range all {
		images, err := snapshots.Images(a.t.Context(), s, snapshot)
		require.NoError(a.t, err)
		for _, image := range images {
			if image.Reference.Digest == "" {
				a.upstream.requireMeant(image.Reference, image.Digest, snapshot.Name)
			}
			for _, held := range image.Held() {
				require.NoError(a.t, a.find(s, held), "%s lists %s", snapshot.Name, image.Reference)
			}
		}
	}
}
