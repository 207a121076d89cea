package transfer_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imagevault/imagevault/internal/distribution"
	"github.com/imagevault/imagevault/internal/fault"
	"github.com/imagevault/imagevault/internal/layout"
	"github.com/imagevault/imagevault/internal/store"
	"github.com/imagevault/imagevault/test/lab"
)

func TestStockRegistryServesWhatWasExported(t *testing.T) {
	host := upstream(t).Host
	nested := mutate.AppendManifests(empty.Index, mutate.IndexAddendum{Add: lab.RandomIndex(t, "linux/s390x")})
	images := []struct {
		name, digest string
		platforms    []string
	}{
		{"/serve/image:v1", lab.PushImage(t, host+"/serve/image:v1"), []string{"linux/amd64"}},
		{"/serve/index:v1", lab.PushIndex(t, host+"/serve/index:v1"), []string{"linux/amd64", "linux/arm64"}},
		{"/serve/nested:v1", lab.Push(t, host+"/serve/nested:v1", nested), []string{"linux/s390x"}},
	}
	onEachBackend(t, func(t *testing.T, v *vault) {
		stock := v.serve()
		for _, image := range images {
			exported := v.export(t, host+image.name)
			assert.EqualValues(t, image.digest, exported.Digest)
			assert.Equal(t, image.platforms, exported.Platforms)
			assert.True(t, exported.Public)
			assert.Equal(t, image.digest, lab.Pull(t, stock.Host+"/"+layout.Repository(exported.Reference)+":v1"))
		}
	})
}

func TestPointersAreWrittenLast(t *testing.T) {
	image := upstream(t).Host + "/order:v1"
	top := strings.TrimPrefix(lab.PushIndex(t, image), "sha256:")
	v := directoryVault(t)
	v.export(t, image)

	assert.Regexp(t, `^\S+store.json( \S+(/data|/origins/\S+|/_layers/\S+)){18}( \S+(/data|/revisions/\S+)){4}`+
		` \S+`+top+`/data \S+/revisions/\S+ \S+/tags/v1/index/\S+ \S+/tags/v1/current/link \S+/holds/\S+$`,
		strings.Join(v.puts.matching(), " "))
}

func TestSecondExportMovesNothing(t *testing.T) {
	lab.PushIndex(t, upstream(t).Host+"/again:v1")
	v, f := directoryVault(t), newFront(t, nil)
	first := v.export(t, f.host+"/again:v1")
	blobs, manifests := f.requests.matching("/blobs/"), f.requests.matching("GET", "/manifests/")
	puts := len(v.puts.matching())

	assert.Equal(t, first.Digest, v.export(t, f.host+"/again:v1").Digest)
	assert.Equal(t, blobs, f.requests.matching("/blobs/"))
	assert.Equal(t, append(manifests, "GET /v2/again/manifests/v1"), f.requests.matching("GET", "/manifests/"))
	assert.Len(t, v.puts.matching()[puts:], 1, "only the hold")
}

func TestPinnedReferenceLeavesItsTagAlone(t *testing.T) {
	image := upstream(t).Host + "/pinned:v1"
	old, current := lab.PushImage(t, image), lab.PushImage(t, image)
	v := directoryVault(t)
	v.export(t, image)

	assert.EqualValues(t, old, v.export(t, image+"@"+old).Digest)
	assert.Equal(t, current, lab.Pull(t, v.serve().Host+"/"+layout.Repository(parse(t, image))+":v1"))
}

func TestStoreStandsInForASourceThatIsGone(t *testing.T) {
	index := lab.RandomIndex(t, "linux/amd64")
	top := lab.Push(t, upstream(t).Host+"/gone:v1", index)
	entries, err := index.IndexManifest()
	require.NoError(t, err)
	child := entries.Manifests[0].Digest.String()

	onEachBackend(t, func(t *testing.T, v *vault) {
		f := newFront(t, func(r *http.Response) error {
			if r.Request.Header.Get("Authorization") == "" {
				r.StatusCode = http.StatusUnauthorized
			}
			return nil
		})
		_, err := v.exporter("first").Export(t.Context(), parse(t, f.host+"/gone:v1"), []distribution.Credential{{Username: "u", Password: "p"}})
		require.NoError(t, err)
		assert.Equal(t, distribution.Unauthorized, fault.ReasonOf(v.export(t, f.host+"/gone:v1").SourceError))
		f.Close()

		exporter := v.exporter("second")
		for name, want := range map[string]string{"/gone:v1": top, "/gone:v7@" + top: top, "/gone@" + child: child} {
			exported, err := exporter.Export(t.Context(), parse(t, f.host+name), nil)
			require.NoError(t, err, name)
			assert.EqualValues(t, want, exported.Digest)
			assert.Equal(t, "second", exported.Holder)
			assert.False(t, exported.Public)
		}
		for _, name := range []string{"/gone:v7", "/elsewhere@" + top} {
			_, err := exporter.Export(t.Context(), parse(t, f.host+name), nil)
			assert.Equal(t, distribution.Unreachable, fault.ReasonOf(err), name)
		}
		holds, err := v.store.Holds(t.Context())
		require.NoError(t, err)
		assert.Len(t, holds, 5)
	})
}

func TestIncompleteCopyIsRepairedOrElseNotCounted(t *testing.T) {
	layer, hex := randomLayer(t, 1000)
	pushWith(t, "/damaged:v1", layer)
	v, f := directoryVault(t), newFront(t, nil)
	ref := v.export(t, f.host+"/damaged:v1").Reference
	truncate := func() { require.NoError(t, v.Put(t.Context(), v.puts.matching(hex, "/data")[0], nil)) }

	truncate()
	v.export(t, ref.String())
	_, err := v.store.Find(t.Context(), ref)
	require.NoError(t, err)

	truncate()
	f.Close()
	_, err = v.exporter("prod").Export(t.Context(), ref, nil)
	assert.ErrorContains(t, err, "the stored copy is damaged too")
}

func TestStockRegistryServesEveryKindOfName(t *testing.T) {
	layer, _ := randomLayer(t, 10)
	pushWith(t, "/names:v1", layer)
	v := directoryVault(t)
	image, err := v.store.Find(t.Context(), v.export(t, upstream(t).Host+"/names:v1").Reference)
	require.NoError(t, err)
	stock := v.serve()

	for _, name := range []string{"[2001:db8::7]:8443/a", "Images.Test:1/a", "our_images.test/a", "images.test/" + strings.Repeat("p", 255)} {
		ref := parse(t, name)
		err := v.store.Write(t.Context(), func(w *store.Writer) error {
			for _, blob := range image.Blobs {
				require.NoError(t, w.Link(t.Context(), ref, blob.Digest))
			}
			_, err := w.Commit(t.Context(), ref, image, "prod")
			return err
		})
		require.NoError(t, err)
		served, err := newClient().Resolve(t.Context(), parse(t, stock.Host+"/"+layout.Repository(ref)), nil)
		require.NoError(t, err, name)
		assert.Equal(t, image.Root.Digest, served.Root.Digest)
	}
}
