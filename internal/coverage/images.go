package coverage

import (
	"cmp"
	"slices"
	"time"

	"github.com/opencontainers/go-digest"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/imagestate"
	"github.com/imagevault/imagevault/internal/inventory"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/storestate"
)

// Image is a reference that the cluster uses, or has a ClusterImage for. No list is nil, so that none is null in JSON.
type Image struct {
	// Name is the normalised reference or, if that is invalid, the text as it was written.
	Name string `json:"image"`
	// Registry is empty if the reference is invalid.
	Registry string `json:"registry"`
	// State is the worst of its uses. An image that nothing uses is backed up if any store has it.
	State  State  `json:"state"`
	Copies []Copy `json:"copies"`
	Uses   []Use  `json:"usedBy"`
	Gaps   []Gap  `json:"notBackedUp"`
}

// Copy is what a ClusterImage says about the backup of one digest in one store.
type Copy struct {
	Store        string `json:"store"`
	Location     string `json:"location,omitempty"`
	ClusterImage string `json:"clusterImage"`
	// Image is the reference that it is stored under.
	Image string `json:"image"`
	// Stored is true if the store has it now. Otherwise Reason and Message say why not, and the fields after
	// Digest are empty.
	Stored  bool   `json:"stored"`
	Reason  string `json:"reason"`
	Message string `json:"message"`
	Digest  string `json:"digest,omitempty"`

	Size      int64    `json:"size,omitempty"`
	Platforms []string `json:"platforms,omitempty"`
	// Missing describes the parts of its index that its source did not have.
	Missing    string    `json:"missing,omitempty"`
	ExportedAt time.Time `json:"exportedAt,omitzero"`
	// VerifiedAt is when every byte was last read back from the store.
	VerifiedAt time.Time `json:"verifiedAt,omitzero"`
	// Replicas are the replicas of the store that have been brought up to date since the export.
	Replicas []string `json:"replicas,omitempty"`
	// FromNodes is set if it was copied from these nodes, and not from its registry.
	FromNodes []string `json:"fromNodes,omitempty"`
	// LastCopy is set if its registry no longer offers it, and says how that shows.
	LastCopy string `json:"lastCopy,omitempty"`
}

// imagesOf returns the images in order of name. It needs the gaps and the stores of details.
func imagesOf(cluster *inventory.Inventory, details *Details, uses map[string][]Use) (images []Image) {
	gaps := map[string][]Gap{}
	for _, gap := range slices.Concat(details.Gaps, details.WithoutPods.Gaps) {
		gaps[gap.Image] = append(gaps[gap.Image], gap)
	}
	shown := sets.New[string]()
	add := func(name string, clusterImages []*v1alpha1.ClusterImage) {
		image := Image{
			Name: name, Registry: cluster.Parse(name).Ref.Host,
			Copies: []Copy{}, Uses: append([]Use{}, uses[name]...), Gaps: append([]Gap{}, gaps[name]...),
		}
		slices.SortFunc(clusterImages, func(a, b *v1alpha1.ClusterImage) int {
			return cmp.Or(cmp.Compare(a.Spec.Store, b.Spec.Store), cmp.Compare(a.Spec.Image, b.Spec.Image), cmp.Compare(a.Name, b.Name))
		})
		for _, clusterImage := range slices.Compact(clusterImages) {
			shown.Insert(clusterImage.Name)
			image.Copies = append(image.Copies, copyOf(cluster, clusterImage, details.Stores))
		}
		image.setState()
		images = append(images, image)
	}
	for name, each := range uses {
		add(name, clusterImagesFor(cluster, cluster.Parse(name), each))
	}
	unused := map[string][]*v1alpha1.ClusterImage{}
	for _, clusterImage := range cluster.ClusterImages() {
		name := nameOf(cluster.Parse(clusterImage.Spec.Image))
		if details.Namespace == "" && uses[name] == nil && !shown.Has(clusterImage.Name) {
			unused[name] = append(unused[name], clusterImage)
		}
	}
	for name, clusterImages := range unused {
		add(name, clusterImages)
	}
	slices.SortFunc(images, func(a, b Image) int { return cmp.Compare(a.Name, b.Name) })
	return images
}

func (i *Image) setState() {
	i.State = BackedUp
	for _, use := range i.Uses {
		i.State = i.State.Worse(use.State)
	}
	if len(i.Uses) == 0 && !slices.ContainsFunc(i.Copies, func(c Copy) bool { return c.Stored }) {
		i.State = Missing
	}
}

// clusterImagesFor returns those of an image and of the other digests that run under it, in any store, with repeats.
func clusterImagesFor(cluster *inventory.Inventory, image *inventory.Image, uses []Use) (found []*v1alpha1.ClusterImage) {
	if image.Err != nil {
		return nil
	}
	for _, store := range cluster.Stores() {
		own := cluster.ClusterImageFor(store.Name, image)
		found = append(found, own)
		for _, use := range uses {
			if use.RunningDigest != "" && (own == nil || own.Status.Digest != use.RunningDigest) {
				running := image.Ref.At(digest.Digest(use.RunningDigest))
				found = append(found, cluster.ClusterImageFor(store.Name, cluster.Parse(running.String())))
			}
		}
	}
	return slices.DeleteFunc(found, func(each *v1alpha1.ClusterImage) bool { return each == nil })
}

func copyOf(cluster *inventory.Inventory, clusterImage *v1alpha1.ClusterImage, stores []Store) Copy {
	status, ready := clusterImage.Status, kube.Ready(clusterImage.Status.Conditions)
	c := Copy{
		Store: clusterImage.Spec.Store, ClusterImage: clusterImage.Name, Image: clusterImage.Spec.Image,
		Stored: cluster.Exported(clusterImage), Reason: ready.Reason, Message: ready.Message, Digest: status.Digest,
	}
	store := cluster.Store(c.Store)
	if store != nil {
		c.Location = storestate.Location(store)
	}
	if !c.Stored {
		c.Reason, c.Message, _ = diagnose(missingImage{store: c.Store, image: c.Image}, store, clusterImage)
		return c
	}
	c.Size = status.Size
	c.Platforms = status.Platforms
	c.ExportedAt = timeOf(status.ExportedAt)
	c.VerifiedAt = timeOf(status.VerifiedAt)
	c.FromNodes = status.FromNodes
	if status.Missing != nil {
		c.Missing = imagestate.DescribeMissing(status.Missing)
	}
	if clusterImage.LastCopy() {
		c.LastCopy = meta.FindStatusCondition(status.Conditions, v1alpha1.ConditionLastCopy).Message
	}
	for _, replica := range stores {
		if replica.ReplicaOf == c.Store && !c.ExportedAt.IsZero() && replica.SyncedAt.After(c.ExportedAt) {
			c.Replicas = append(c.Replicas, replica.Name)
		}
	}
	return c
}

// timeOf returns the zero time for nil.
func timeOf(t *metav1.Time) time.Time {
	if t == nil {
		return time.Time{}
	}
	return t.UTC()
}
