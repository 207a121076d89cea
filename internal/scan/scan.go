// Package scan finds out what a cluster refers to, what its registries have lost, and how large a backup would be. It
// needs nothing of imagevault's in the cluster, and writes nothing.
package scan

import (
	"context"
	"maps"
	"slices"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/internal/distribution"
	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/source"
	"github.com/imagevault/imagevault/internal/transfer"
)

// State says whether an image can still be had, and from where.
type State string

// The states of an image.
const (
	// Available means that its registry has it, and every digest that runs under its tag.
	Available State = "Available"
	// TagDeleted means that its registry has what runs, but not the tag that new pods would pull.
	TagDeleted State = "TagDeleted"
	// OnlyOnNodes means that nodes run something that they did not pull, or that its registry has lost.
	OnlyOnNodes State = "OnlyOnNodes"
	// Lost means that its registry lacks it, and that no node runs it.
	Lost State = "Lost"
	// Unchecked means that its registry gave no conclusive answer.
	Unchecked State = "Unchecked"
	// Invalid means that the kubelet would refuse the reference.
	Invalid State = "Invalid"
)

// The reasons of an image, beside those for which a registry fails.
const (
	ReasonSideLoaded = "SideLoaded"
	// ReasonDigestDeleted means that the tag has moved, and that the registry has lost a digest that still runs.
	ReasonDigestDeleted = "DigestDeleted"
	// ReasonNoLogin means that the registry requires credentials for the image, and that none were found.
	ReasonNoLogin = "NoLogin"
)

// Report is the result of a scan.
type Report struct {
	// Images are sorted by reference.
	Images []Image `json:"images"`
	// Bytes counts each manifest and blob of the measured images once, for all platforms.
	Bytes int64 `json:"bytes"`
	// Unmeasured counts the images that could be saved and that Bytes lacks, wholly or in part. Of those, Metered were
	// left out to spare a pull quota. UnmeasuredBytes is the size that nodes give for them, as far as they list them.
	Unmeasured      int   `json:"unmeasured"`
	Metered         int   `json:"metered"`
	UnmeasuredBytes int64 `json:"unmeasuredBytes"`
	// Unread has what could not be read in the cluster, so that images may be missing.
	Unread []Unread `json:"unread"`
}

// Unread is a kind of object, or one object, whose images are not known.
type Unread struct {
	What      string `json:"what"`
	Forbidden bool   `json:"forbidden"`
	Message   string `json:"message"`
}

// Image is a reference, and what was found out about it.
type Image struct {
	Reference string `json:"reference"`
	Registry  string `json:"registry,omitempty"`
	State     State  `json:"state"`
	Reason    string `json:"reason,omitempty"`
	Message   string `json:"message,omitempty"`
	// Digest is the one that the registry gives for the reference now.
	Digest string `json:"digest,omitempty"`
	// Bytes is the size of this image alone, or 0 if it was not measured.
	Bytes int64 `json:"bytes,omitempty"`
	// Nodes run the image. If its state is OnlyOnNodes, they are those that run what no registry has.
	Nodes []string `json:"nodes,omitempty"`
	// UsedBy has its workloads, as NAMESPACE/KIND/NAME.
	UsedBy []string `json:"usedBy"`
}

// In returns the images that have a state.
func (r *Report) In(state State) []Image {
	return slices.DeleteFunc(slices.Clone(r.Images), func(image Image) bool { return image.State != state })
}

// Options configure Run.
type Options struct {
	Cluster client.Reader
	// Namespace is empty for the whole cluster.
	Namespace  string
	Registries *source.Client
	// Credentials returns the user's own credentials, which are tried after the workloads' pull secrets.
	Credentials func(context.Context, imageref.Ref) []distribution.Credential
	// Started is told the number of images once the cluster is read. Checked is called for each, concurrently.
	Started func(images int)
	Checked func()
}

// Run scans a cluster.
func Run(ctx context.Context, options Options) (*Report, error) {
	uses, unread, err := readCluster(ctx, options.Cluster, options.Namespace)
	if err != nil {
		return nil, err
	}
	names := slices.Sorted(maps.Keys(uses))
	options.Started(len(names))
	c := checker{registries: options.Registries, credentials: &credentialFinder{cluster: options.Cluster, own: options.Credentials}}
	results := make([]result, len(names))
	transfer.EachExport(ctx, names, func(i int, name string) {
		results[i] = c.check(ctx, name, uses[name])
		options.Checked()
	})
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	report := &Report{Images: []Image{}, Bytes: c.sizes.total(), Unread: unread}
	var unmeasured []*use
	for i, found := range results {
		report.Images = append(report.Images, found.Image)
		if found.unmeasured {
			unmeasured = append(unmeasured, uses[names[i]])
		}
		if found.metered {
			report.Metered++
		}
	}
	report.Unmeasured = len(unmeasured)
	report.UnmeasuredBytes = sizeOnNodes(ctx, options.Cluster, unmeasured)
	return report, nil
}
