package transfer_test

import (
	"context"
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imagevault/imagevault/internal/distribution"
	"github.com/imagevault/imagevault/internal/fault"
	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/layout"
	"github.com/imagevault/imagevault/internal/selection"
	"github.com/imagevault/imagevault/internal/store"
	"github.com/imagevault/imagevault/internal/target"
	"github.com/imagevault/imagevault/internal/transfer"
	"github.com/imagevault/imagevault/test/lab"
)

// restorer restores images below the prefix "back" of a host.
type restorer struct {
	*transfer.Restorer
	host string
}

func (r restorer) Restore(ctx context.Context, ref imageref.Ref, credentials ...distribution.Credential) (transfer.Restored, error) {
	to := imageref.Ref{Host: r.host, Path: "back/" + layout.Repository(ref), Tag: ref.Tag, Digest: ref.Digest}
	return r.Restorer.Restore(ctx, ref, to, credentials)
}

func (v *vault) restorer(t *testing.T, host string) restorer {
	t.Helper()
	client := target.NewClient(distribution.Options{PlainHTTP: func(string) bool { return true }, MaxWait: time.Minute})
	return restorer{&transfer.Restorer{Store: v.store, Target: client}, host}
}

func TestRestoreBringsBackEveryDigestOfAMovedTag(t *testing.T) {
	onEachBackend(t, func(t *testing.T, v *vault) {
		image := upstream(t).Host + "/moved:v1"
		old := lab.PushImage(t, image)
		v.export(t, image)
		current := lab.PushIndex(t, image)
		v.export(t, image)

		target := lab.StartRegistry(t)
		holds, err := v.store.Holds(t.Context())
		require.NoError(t, err)
		for _, ref := range selection.References(holds) {
			_, err := v.restorer(t, target.Host).Restore(t.Context(), ref)
			require.NoError(t, err)
		}
		repository := target.Host + "/back/" + layout.Repository(parse(t, image))
		assert.Equal(t, current, lab.Pull(t, repository+":v1"))
		assert.Equal(t, old, lab.Pull(t, repository+"@"+old))
	})
}

func TestRestoreNamesDamage(t *testing.T) {
	layer, hex := randomLayer(t, 1000)
	pushWith(t, "/rotten:v1", layer)
	v := directoryVault(t)
	ref := v.export(t, upstream(t).Host+"/rotten:v1").Reference
	require.NoError(t, v.Put(t.Context(), v.puts.matching(hex, "/data")[0], make([]byte, 1000)))

	_, err := v.restorer(t, upstream(t).Host).Restore(t.Context(), ref)
	assert.Equal(t, store.Damaged, fault.ReasonOf(err))
	assert.ErrorContains(t, err, hex)
}

func TestRestoreSendsOnlyWhatTheTargetLacks(t *testing.T) {
	v, target := directoryVault(t), newFront(t, nil)
	layer, hex := randomLayer(t, 100_000)
	for _, path := range []string{"/kin-a:v1", "/kin-b:v1", "/kin-c:v1"} {
		pushWith(t, path, layer)
		v.export(t, upstream(t).Host+path)
	}
	restoreAll := func() *transfer.Traffic {
		restorer := v.restorer(t, target.host)
		transfer.Each(t.Context(), v.allHolds(t), func(_ int, hold store.Hold) {
			_, err := restorer.Restore(t.Context(), hold.Reference)
			assert.NoError(t, err)
		})
		return &restorer.Traffic
	}
	assert.EqualValues(t, 200_000, restoreAll().Saved(), "the shared layer is mounted")
	writes := target.requests.matching("PUT ")
	assert.Zero(t, restoreAll().Moved())
	assert.Equal(t, writes, target.requests.matching("PUT "))

	hold := v.allHolds(t)[0]
	repository := "back/" + layout.Repository(hold.Reference)
	request, err := http.NewRequest(http.MethodDelete, target.URL+"/v2/"+repository+"/blobs/sha256:"+hex, nil)
	require.NoError(t, err)
	answer, err := target.Client().Do(request)
	require.NoError(t, err)
	require.NoError(t, answer.Body.Close())
	require.Equal(t, http.StatusAccepted, answer.StatusCode)
	restoreAll()
	assert.EqualValues(t, hold.Digest, pullArtifact(t, target.host+"/"+repository+":v1"), "a lost layer comes back")
}

func TestSHA512ImageKeepsItsDigestOrIsRefused(t *testing.T) {
	config := []byte(`{"os":"linux","architecture":"amd64"}`)
	body := fmt.Appendf(nil, `{"schemaVersion":2,"config":{"mediaType":%q,"digest":%q,"size":%d}}`,
		ocispec.MediaTypeImageConfig, digest.SHA512.FromBytes(config), len(config))
	top, host := digest.SHA512.FromBytes(body), replay(t, digest.SHA512, map[string][]byte{"v1": body, "config": config})

	for _, image := range []string{"/app@" + top.String(), "/app:v1"} {
		v, target := directoryVault(t), referrersRegistry(t, nil)
		exported := v.export(t, host+image)
		require.NoError(t, exported.AttachmentError)
		assert.Len(t, v.puts.matching("/blobs/sha512/"), 2)

		restored, err := v.restorer(t, target).Restore(t.Context(), exported.Reference)
		require.NoError(t, err, image)
		assert.Equal(t, top, restored.Digest)
		back := parse(t, restored.Name)
		assert.Equal(t, top, directoryVault(t).export(t, back.At(top).String()).Digest, "every byte can be pulled by that digest")

		_, err = v.restorer(t, upstream(t).Host).Restore(t.Context(), exported.Reference)
		assert.ErrorContains(t, err, "a registry that takes sha512 digests", image)
	}
}
