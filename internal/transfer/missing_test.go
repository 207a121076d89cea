package transfer_test

import (
	"fmt"
	"net/http"
	"path"
	"sync"
	"sync/atomic"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/opencontainers/go-digest"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imagevault/imagevault/internal/distribution"
	"github.com/imagevault/imagevault/internal/fault"
	"github.com/imagevault/imagevault/internal/source"
	"github.com/imagevault/imagevault/internal/transfer"
	"github.com/imagevault/imagevault/test/lab"
)

// withGaps is a front that answers with an error for some digests.
type withGaps struct {
	*front
	statuses sync.Map // digest → HTTP status
}

func newWithGaps(t *testing.T, status int, digests ...string) *withGaps {
	h := &withGaps{}
	for _, d := range digests {
		h.statuses.Store(d, status)
	}
	h.front = newFront(t, func(response *http.Response) error {
		if status, spoilt := h.statuses.Load(path.Base(response.Request.URL.Path)); spoilt {
			response.StatusCode = status.(int)
			response.Header.Set("Retry-After", "600")
		}
		return nil
	})
	return h
}

// attested is an index with two platforms and an attestation.
type attested struct {
	index                         v1.ImageIndex
	amd, arm, attestation         string
	amdLayer, armLayer, statement string
}

func newAttested(t *testing.T) (a attested) {
	a.index = lab.RandomIndex(t, "linux/amd64", "linux/arm64", "unknown/unknown")
	children := childrenOf(t, a.index)
	firstLayer := func(child string) string {
		image, err := a.index.Image(v1.Hash{Algorithm: "sha256", Hex: digest.Digest(child).Encoded()})
		require.NoError(t, err)
		m, err := image.Manifest()
		require.NoError(t, err)
		return m.Layers[0].Digest.String()
	}
	return attested{a.index, children[0], children[1], children[2], firstLayer(children[0]), firstLayer(children[1]), firstLayer(children[2])}
}

func missingOf(exported transfer.Exported) (names []string) {
	for _, child := range exported.Missing {
		names = append(names, child.String())
	}
	return names
}

func TestIndexIsStoredWithWhatItsRegistryHas(t *testing.T) {
	a := newAttested(t)
	lab.Push(t, upstream(t).Host+"/gaps:v1", a.index)
	for name, c := range map[string]struct {
		status             int
		spoilt, platforms  []string
		missing, errorSays string
	}{
		"a platform's manifest":    {status: 404, spoilt: []string{a.arm}, missing: "linux/arm64"},
		"a platform's layer":       {status: 404, spoilt: []string{a.armLayer}, missing: "linux/arm64"},
		"a forbidden manifest":     {status: 403, spoilt: []string{a.arm}, missing: "linux/arm64"},
		"a forbidden layer":        {status: 403, spoilt: []string{a.armLayer}, missing: "linux/arm64"},
		"an attestation":           {status: 404, spoilt: []string{a.attestation}, platforms: []string{"linux/amd64"}, missing: "attestation " + a.attestation},
		"an attestation's layer":   {status: 404, spoilt: []string{a.statement}, missing: "attestation " + a.attestation},
		"a named platform":         {status: 404, spoilt: []string{a.arm}, platforms: []string{"linux/amd64", "linux/arm64"}, errorSays: "linux/arm64 was asked for"},
		"a named platform's layer": {status: 404, spoilt: []string{a.armLayer}, platforms: []string{"linux/amd64", "linux/arm64"}, errorSays: "linux/arm64 was asked for"},
		"all but the attestation":  {status: 404, spoilt: []string{a.amd, a.armLayer}, errorSays: "nothing in the index can run"},
		"a rate limit":             {status: 429, spoilt: []string{a.arm}, errorSays: "HTTP 429"},
		"lost credentials":         {status: 401, spoilt: []string{a.arm}, errorSays: "HTTP 401"},
		"another error":            {status: 400, spoilt: []string{a.armLayer}, errorSays: "HTTP 400"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			v, registry := directoryVault(t), newWithGaps(t, c.status, c.spoilt...)
			exporter := v.exporter("prod")
			exporter.Platforms = c.platforms
			exported, err := exporter.Export(t.Context(), parse(t, registry.host+"/gaps:v1"), nil)
			if c.errorSays != "" {
				require.ErrorContains(t, err, c.errorSays)
				assert.Empty(t, v.allHolds(t))
				return
			}
			require.NoError(t, err)
			assert.Equal(t, []string{c.missing}, missingOf(exported))
			assert.Contains(t, exported.Omitted, exported.Missing[0].Digest)
			assert.NotContains(t, exported.Platforms, c.missing)
			assert.ErrorContains(t, exported.Missing[0].Cause, fmt.Sprint("HTTP ", c.status))
			v.releaseAndPrune(t)
			_, err = v.store.Find(t.Context(), exported.Reference.At(digest.Digest(a.amd)))
			assert.NoError(t, err)
		})
	}
}

func TestCredentialsThatExpireMakeNothingMissing(t *testing.T) {
	a := newAttested(t)
	top := lab.Push(t, upstream(t).Host+"/expiring:v1", a.index)
	var expired atomic.Bool
	registry := newFront(t, func(response *http.Response) error {
		if asked := path.Base(response.Request.URL.Path); asked == a.armLayer || asked == top && expired.Load() {
			expired.Store(true)
			response.StatusCode = http.StatusForbidden
		}
		return nil
	})
	_, err := directoryVault(t).exporter("prod").Export(t.Context(), parse(t, registry.host+"/expiring:v1"), nil)
	assert.Equal(t, distribution.Unauthorized, fault.ReasonOf(err))
}

func TestPassingRefusalMakesNothingMissing(t *testing.T) {
	a := newAttested(t)
	lab.Push(t, upstream(t).Host+"/refused-once:v1", a.index)
	for _, part := range []string{a.arm, a.armLayer} {
		var refused atomic.Bool
		host := withQuirk(t, func(w http.ResponseWriter, r *http.Request) bool {
			return has(r, "GET ", part) && !has(r, "/referrers/") && !refused.Swap(true) && refuse(w, http.StatusForbidden, "")
		})
		assert.Empty(t, missingOf(directoryVault(t).export(t, host+"/refused-once:v1")))
		assert.True(t, refused.Load())
	}
}

func TestLaterExportsAddWhatAppearsAndDropNothing(t *testing.T) {
	a, v := newAttested(t), directoryVault(t)
	lab.Push(t, upstream(t).Host+"/healing:v1", a.index)
	registry := newWithGaps(t, http.StatusNotFound, a.arm)
	image := registry.host + "/healing:v1"
	require.Len(t, v.export(t, image).Missing, 1)

	registry.statuses.Clear()
	assert.Empty(t, v.export(t, image).Omitted)
	registry.statuses.Store(a.arm, http.StatusNotFound)
	registry.statuses.Store(a.armLayer, http.StatusNotFound)
	assert.Empty(t, v.export(t, image).Omitted, "the store has what the registry has lost")

	for _, lost := range []string{a.armLayer, a.arm} {
		require.NoError(t, v.Delete(t.Context(), blobKey(digest.Digest(lost).Encoded())))
		_, err := v.exporter("prod").Export(t.Context(), parse(t, image), nil)
		assert.ErrorContains(t, err, "the stored copy of linux/arm64 is damaged")
		assert.Empty(t, v.allHolds(t)[0].Omitted)
	}
}

func TestNestedIndexThatAppearsMayLackChildren(t *testing.T) {
	a, v := newAttested(t), directoryVault(t)
	outer := mutate.AppendManifests(lab.RandomIndex(t, "linux/s390x"), mutate.IndexAddendum{Add: a.index})
	lab.Push(t, upstream(t).Host+"/nested:v1", outer)
	inner := childrenOf(t, outer)[1]
	registry := newWithGaps(t, http.StatusNotFound, inner, a.arm)
	assert.Equal(t, []string{"manifest " + inner}, missingOf(v.export(t, registry.host+"/nested:v1")))
	registry.statuses.Delete(inner)
	assert.Equal(t, []string{"linux/arm64"}, missingOf(v.export(t, registry.host+"/nested:v1")))
}

func TestStoredPartStandsInAndStillSaysWhatIsMissing(t *testing.T) {
	a, v := newAttested(t), directoryVault(t)
	top := lab.Push(t, upstream(t).Host+"/vanishing:v1", a.index)
	registry := newWithGaps(t, http.StatusNotFound, a.attestation)
	hold := v.exportPlatforms(t, "prod", registry.host+"/vanishing:v1", "linux/amd64").Hold
	registry.statuses.Store("v1", http.StatusNotFound)
	registry.statuses.Store(top, http.StatusNotFound)

	want := []string{"attestation " + a.attestation}
	assert.Equal(t, want, missingOf(v.exportPlatforms(t, "prod", hold.Reference.String(), "linux/amd64")))
	require.NoError(t, v.store.Release(t.Context(), v.allHolds(t)...))
	assert.Equal(t, want, missingOf(v.exportPlatforms(t, "prod", hold.Reference.At(hold.Digest).String(), "linux/amd64")), "without a hold")
}

func TestPartOfAMirrorIsCompletedFromTheOrigin(t *testing.T) {
	a := newAttested(t)
	top := lab.Push(t, upstream(t).Host+"/thin-mirror:v1", a.index)
	for name, c := range map[string]struct {
		origin  *withGaps
		missing []string
		retry   bool
	}{
		"that has the rest":   {origin: newWithGaps(t, http.StatusNotFound, a.amd, a.amdLayer)},
		"that lacks it too":   {origin: newWithGaps(t, http.StatusNotFound, a.arm), missing: []string{"linux/arm64"}},
		"that lost the image": {origin: newWithGaps(t, http.StatusNotFound, top), missing: []string{"linux/arm64"}},
		"that limits us":      {origin: newWithGaps(t, http.StatusTooManyRequests, top), missing: []string{"linux/arm64"}, retry: true},
	} {
		exporter := directoryVault(t).exporter("prod")
		exporter.Source.Mirrors = map[string][]source.Mirror{c.origin.host: {{Host: newWithGaps(t, http.StatusNotFound, a.arm).host}}}
		exported, err := exporter.Export(t.Context(), parse(t, c.origin.host+"/thin-mirror:v1"), nil)
		require.NoError(t, err, name)
		assert.Equal(t, c.missing, missingOf(exported), name)
		assert.Equal(t, c.retry, exported.SourceError != nil, name)
	}
}

func TestTwinIsRecognisedInAnIndexThatLacksAChild(t *testing.T) {
	repository, amd64 := upstream(t).Host+"/thin-twins", lab.RandomImage(t, "linux/amd64")
	entry := mutate.IndexAddendum{Add: amd64, Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: "linux", Architecture: "amd64"}}}
	twin := lab.Push(t, repository+":v1", mutate.AppendManifests(empty.Index, entry))
	index := mutate.AppendManifests(lab.RandomIndex(t, "linux/arm64"), entry)
	own := lab.Push(t, repository+":v2", index)
	registry := newWithGaps(t, http.StatusNotFound, childrenOf(t, index)[0])

	assert.Equal(t, own, directoryVault(t).exportRunning(t, registry.host+"/thin-twins:v2", transfer.Running{Digest: digest.Digest(twin)}).String())
}
