package local

import (
	"context"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"sync"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/imagevault/imagevault/internal/distribution"
	"github.com/imagevault/imagevault/internal/fault"
	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/manifest"
	"github.com/imagevault/imagevault/internal/source"
)

// Node is the source.Source of the images in containerd's content directory.
type Node struct {
	blobs
	files fs.FS
	// manifestsOf has the digests of the manifests that name each config.
	manifestsOf func() (map[digest.Digest][]digest.Digest, error)
}

// NewNode reads nothing yet.
func NewNode(contentDir string) *Node {
	n := &Node{files: os.DirFS(contentDir)}
	n.blobs = blobs{place: "the node", open: openerOf(n.files)}
	n.manifestsOf = sync.OnceValues(n.indexByConfig)
	return n
}

var sha256Dir = path.Join(ocispec.ImageBlobsDir, digest.SHA256.String())

// Resolve implements source.Source. The directory has no names, so only the reference's digest counts. It is a pod's
// imageID: the digest of a manifest or an index or, for an image that was not pulled, that of a config.
func (n *Node) Resolve(ctx context.Context, ref imageref.Ref) (source.Content, error) {
	if _, err := fs.Stat(n.files, sha256Dir); err != nil {
		return nil, Unreadable.Errorf("this is not containerd's content directory, or it cannot be read: %w", err)
	}
	top, err := n.Manifest(ctx, ref.Digest)
	if fault.ReasonOf(err) == manifest.Unsupported {
		top, err = n.manifestWith(ctx, ref.Digest)
	}
	if err != nil {
		return nil, err
	}
	return content{blobs: n.blobs, top: top}, nil
}

// manifestWith finds the manifest of a config. Anyone who can run a pod can add another, so of several it prefers one
// whose layers are on the node and are those that the config describes.
func (n *Node) manifestWith(ctx context.Context, config digest.Digest) (*manifest.Manifest, error) {
	manifestsOf, err := n.manifestsOf()
	if err != nil {
		return nil, Unreadable.Errorf("cannot list containerd's content directory: %w", err)
	}
	candidates := manifestsOf[config]
	for _, d := range candidates {
		m, err := n.Manifest(ctx, d)
		if len(candidates) == 1 {
			return m, err
		}
		if err == nil && !slices.ContainsFunc(m.Layers(), func(layer ocispec.Descriptor) bool {
			return !source.UnpacksAsConfigured(ctx, m, n.OpenBlob, layer, n.OpenBlob)
		}) {
			return m, nil
		}
	}
	return nil, distribution.NotFound.Errorf("the node has no whole image with the config %s", config)
}

func (n *Node) indexByConfig() (map[digest.Digest][]digest.Digest, error) {
	entries, err := fs.ReadDir(n.files, sha256Dir)
	manifestsOf := map[digest.Digest][]digest.Digest{}
	for _, entry := range entries {
		d := digest.NewDigestFromEncoded(digest.SHA256, entry.Name())
		if d.Validate() != nil || !n.isJSON(d) {
			continue
		}
		if m, err := n.Manifest(context.Background(), d); err == nil && m.Config != nil {
			manifestsOf[m.Config.Digest] = append(manifestsOf[m.Config.Digest], d)
		}
	}
	return manifestsOf, err
}

// isJSON looks at the first byte of a blob, to avoid reading the layers, which are most of the directory.
func (n *Node) isJSON(d digest.Digest) bool {
	file, err := n.open(n.pathOf(d))
	if err != nil {
		return false
	}
	defer file.Close()
	var first [1]byte
	_, err = io.ReadFull(file, first[:])
	return err == nil && first[0] == '{'
}
