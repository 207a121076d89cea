package transfer_test

import (
	"crypto/rand"
	"encoding/json"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"path"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/opencontainers/go-digest"
	"github.com/stretchr/testify/require"
)

// referrersRegistry starts go-containerregistry's registry, because the stock one has no referrers
// API and takes no foreign layers. intercept may answer in its place.
func referrersRegistry(t *testing.T, intercept func(http.ResponseWriter, *http.Request) bool) string {
	handler := registry.New(registry.WithReferrersSupport(true), registry.Logger(log.New(io.Discard, "", 0)))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if intercept == nil || !intercept(w, r) {
			handler.ServeHTTP(w, r)
		}
	}))
	t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

func reference(t *testing.T, text string) name.Reference {
	t.Helper()
	ref, err := name.ParseReference(text)
	require.NoError(t, err)
	return ref
}

func describe(t *testing.T, image string) v1.Descriptor {
	t.Helper()
	descriptor, err := remote.Head(reference(t, image))
	require.NoError(t, err, image)
	return *descriptor
}

type rawManifest []byte

func (m rawManifest) RawManifest() ([]byte, error)      { return m, nil }
func (rawManifest) MediaType() (types.MediaType, error) { return types.OCIManifestSchema1, nil }

// pushBlob pushes new bytes, which are not what their type says.
func pushBlob(t *testing.T, repository string, mediaType types.MediaType) v1.Descriptor {
	t.Helper()
	data := []byte(rand.Text())
	require.NoError(t, remote.WriteLayer(reference(t, repository).Context(), static.NewLayer(data, mediaType)))
	return blobOf(data, mediaType)
}

func blobOf(data []byte, mediaType types.MediaType) v1.Descriptor {
	return v1.Descriptor{MediaType: mediaType, Size: int64(len(data)), Digest: v1.Hash{Algorithm: "sha256", Hex: digest.FromBytes(data).Encoded()}}
}

// pushArtifact pushes a manifest that is no image, by digest if the tag is empty, and returns its digest.
func pushArtifact(t *testing.T, repository, tag string, subject *v1.Descriptor, layers ...v1.Descriptor) string {
	t.Helper()
	body, err := json.Marshal(v1.Manifest{
		SchemaVersion: 2, MediaType: types.OCIManifestSchema1, Subject: subject, Annotations: map[string]string{"signer": "us"},
		Config: pushBlob(t, repository, "application/vnd.example.proof"),
		Layers: append(layers, pushBlob(t, repository, types.OCILayerZStd)),
	})
	require.NoError(t, err)
	d := digest.FromBytes(body).String()
	target := repository + "@" + d
	if tag != "" {
		target = repository + ":" + tag
	}
	require.NoError(t, remote.Put(reference(t, target), rawManifest(body)))
	return d
}

func pushReferrer(t *testing.T, repository, subject string) string {
	t.Helper()
	return pushArtifact(t, repository, "", new(describe(t, repository+"@"+subject)))
}

func cosignTag(subject, kind string) string {
	return "sha256-" + digest.Digest(subject).Encoded() + "." + kind
}

// pullArtifact downloads and checks every blob, and returns the manifest's digest.
func pullArtifact(t *testing.T, image string) string {
	t.Helper()
	ref := reference(t, image)
	got, err := remote.Get(ref)
	require.NoError(t, err, image)
	var m v1.Manifest
	require.NoError(t, json.Unmarshal(got.Manifest, &m))
	for _, blob := range append(m.Layers, m.Config) {
		layer, err := remote.Layer(ref.Context().Digest(blob.Digest.String()))
		require.NoError(t, err)
		body, err := layer.Compressed()
		require.NoError(t, err)
		_, err = io.Copy(io.Discard, body)
		require.NoError(t, err)
		require.NoError(t, body.Close())
	}
	return got.Digest.String()
}

// pullReferrers finds a subject's referrers as a client does, and pulls them.
func pullReferrers(t *testing.T, repository, subject string) (digests []string) {
	t.Helper()
	index, err := remote.Referrers(reference(t, repository).Context().Digest(subject))
	require.NoError(t, err)
	list, err := index.IndexManifest()
	require.NoError(t, err)
	for _, entry := range list.Manifests {
		require.Equal(t, "application/vnd.example.proof", entry.ArtifactType)
		digests = append(digests, pullArtifact(t, repository+"@"+entry.Digest.String()))
	}
	return digests
}

func childrenOf(t *testing.T, index v1.ImageIndex) (digests []string) {
	t.Helper()
	list, err := index.IndexManifest()
	require.NoError(t, err)
	for _, entry := range list.Manifests {
		digests = append(digests, entry.Digest.String())
	}
	return digests
}

// replay starts a registry that gives the content under its names and digests. It is for what the
// library cannot push.
func replay(t *testing.T, algorithm digest.Algorithm, named map[string][]byte) (host string) {
	content, digests := map[string][]byte{}, map[string]string{}
	for id, data := range named {
		d := algorithm.FromBytes(data).String()
		content[d], digests[d], digests[id] = data, d, d
	}
	return serve(t, func(w http.ResponseWriter, r *http.Request) {
		if d := digests[path.Base(r.URL.Path)]; d != "" && !strings.Contains(r.URL.Path, "/referrers/") {
			w.Header().Set("Docker-Content-Digest", d)
			_, _ = w.Write(content[d])
		} else if r.URL.Path != "/v2/" {
			http.NotFound(w, r)
		}
	})
}
