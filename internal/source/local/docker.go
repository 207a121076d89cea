package local

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"regexp"

	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/specs-go"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/imagevault/imagevault/internal/manifest"
	"github.com/imagevault/imagevault/internal/waiting"
)

const dockerListFile = "manifest.json"

// dockerImage is an entry of manifest.json. Config and Layers are paths.
type dockerImage struct {
	Config           string
	RepoTags, Layers []string
}

// hexDigest finds the digest in the name of a config's file, which is the only check of its bytes that the format has.
var hexDigest = regexp.MustCompile(`[0-9a-f]{64}`)

// listDocker reads the format of Podman's docker-archive, and of Docker before version 25. It makes a manifest for
// each image, which takes reading every layer.
func (a *Archive) listDocker(ctx context.Context, data []byte) error {
	var images []dockerImage
	if err := json.Unmarshal(data, &images); err != nil {
		return errors.New("its manifest.json is not the list that docker save writes: with Podman or skopeo, use the format oci-archive")
	}
	reader := dockerReader{blobs: a.blobs, layers: map[layerKey]ocispec.Descriptor{}}
	for _, image := range images {
		m, err := reader.manifestOf(ctx, image)
		if err != nil {
			return err
		}
		a.made[m.Digest] = m
		if len(image.RepoTags) == 0 {
			a.Images = append(a.Images, Image{Digest: m.Digest})
		}
		for _, name := range image.RepoTags {
			a.Images = append(a.Images, Image{Name: name, Digest: m.Digest})
		}
	}
	return nil
}

// dockerReader describes the files of images, and adds them to its blobs.
type dockerReader struct {
	blobs
	layers map[layerKey]ocispec.Descriptor
}

type layerKey struct {
	name   string
	diffID digest.Digest
}

func (r dockerReader) manifestOf(ctx context.Context, image dockerImage) (*manifest.Manifest, error) {
	for _, name := range append([]string{image.Config}, image.Layers...) {
		if !fs.ValidPath(path.Clean(name)) {
			return nil, escapes(name)
		}
	}
	config, err := r.open.read(path.Clean(image.Config))
	if err != nil {
		return nil, err
	}
	made := ocispec.Manifest{
		Versioned: specs.Versioned{SchemaVersion: 2}, MediaType: ocispec.MediaTypeImageManifest, Layers: []ocispec.Descriptor{},
		Config: ocispec.Descriptor{MediaType: ocispec.MediaTypeImageConfig, Digest: digest.FromBytes(config), Size: int64(len(config))},
	}
	r.elsewhere[made.Config.Digest] = path.Clean(image.Config)
	diffIDs, err := manifest.DiffIDs(bytes.NewReader(config))
	switch named := hexDigest.FindString(path.Base(image.Config)); {
	case err != nil, named != "" && named != made.Config.Digest.Encoded():
		return nil, fmt.Errorf("the config %.200q is corrupt", image.Config)
	case len(diffIDs) != len(image.Layers):
		return nil, fmt.Errorf("the config %.200q has %d layers, but manifest.json lists %d", image.Config, len(diffIDs), len(image.Layers))
	}
	for i, name := range image.Layers {
		key := layerKey{path.Clean(name), diffIDs[i]}
		if _, known := r.layers[key]; !known {
			if r.layers[key], err = r.describe(ctx, key); err != nil {
				return nil, err
			}
		}
		r.elsewhere[r.layers[key].Digest] = key.name
		made.Layers = append(made.Layers, r.layers[key])
	}
	body, err := json.Marshal(made)
	if err != nil {
		return nil, err
	}
	return manifest.Parse(digest.FromBytes(body), body)
}

// describe hashes a layer, and checks that it unpacks to its diffID.
func (r dockerReader) describe(ctx context.Context, layer layerKey) (ocispec.Descriptor, error) {
	file, err := r.open(layer.name)
	if err != nil {
		return ocispec.Descriptor{}, err
	}
	defer file.Close()
	whole := &measured{Digester: digest.SHA256.Digester()}
	diffID, err := manifest.DiffID(io.TeeReader(waiting.Interruptible(ctx, file), whole))
	if ctx.Err() != nil {
		return ocispec.Descriptor{}, ctx.Err()
	} else if err != nil || diffID != layer.diffID {
		return ocispec.Descriptor{}, fmt.Errorf("the layer %.200q is corrupt: it does not have the digest that the image's config gives", layer.name)
	}
	described := ocispec.Descriptor{MediaType: ocispec.MediaTypeImageLayerGzip, Digest: whole.Digest(), Size: whole.size}
	switch {
	case described.Digest == diffID:
		described.MediaType = ocispec.MediaTypeImageLayer
	case whole.first != gzipMagic:
		described.MediaType = ocispec.MediaTypeImageLayerZstd
	}
	return described, nil
}

const gzipMagic = 0x1f

// measured hashes and counts what is written to it.
type measured struct {
	digest.Digester
	size  int64
	first byte
}

func (m *measured) Write(p []byte) (int, error) {
	if m.size == 0 && len(p) > 0 {
		m.first = p[0]
	}
	m.size += int64(len(p))
	return m.Hash().Write(p)
}
