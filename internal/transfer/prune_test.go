package transfer_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imagevault/imagevault/internal/store"
	"github.com/imagevault/imagevault/internal/store/prune"
	"github.com/imagevault/imagevault/internal/store/verify"
	"github.com/imagevault/imagevault/test/lab"
)

// releaseAndPrune returns the keys of the registry's layout that remain.
func (v *vault) releaseAndPrune(t *testing.T, holds ...store.Hold) (keys []string) {
	t.Helper()
	require.NoError(t, v.store.Release(t.Context(), holds...))
	_, err := prune.Run(t.Context(), v.store)
	require.NoError(t, err)
	require.Empty(t, verifyAll(t, v, verify.Content))
	for key, err := range v.List(t.Context(), "docker/") {
		require.NoError(t, err)
		keys = append(keys, key)
	}
	return keys
}

func TestAttachmentsStayExactlyAsLongAsTheyAreHeld(t *testing.T) {
	onEachBackend(t, func(t *testing.T, v *vault) {
		repository := referrersRegistry(t, nil) + "/signed"
		top := lab.PushImage(t, repository+":v1")
		tag, served := cosignTag(top, "sig"), v.served(t, repository)
		signature, sbom := pushArtifact(t, repository, tag, nil), pushReferrer(t, repository, top)
		proof := pushReferrer(t, repository, sbom)
		early := v.exportPlatforms(t, "early", repository+":v1").Hold
		before := v.releaseAndPrune(t)

		newSignature, scan := pushArtifact(t, repository, tag, nil), pushReferrer(t, repository, top)
		late := v.exportPlatforms(t, "late", repository+":v1").Hold
		assert.Subset(t, v.releaseAndPrune(t), before)
		assert.Equal(t, newSignature, pullArtifact(t, served+":"+tag))
		assert.ElementsMatch(t, []string{sbom, scan}, pullReferrers(t, served, top))

		assert.Equal(t, before, v.releaseAndPrune(t, late))
		assert.Equal(t, signature, pullArtifact(t, served+":"+tag))
		assert.Equal(t, []string{sbom}, pullReferrers(t, served, top))
		assert.Equal(t, []string{proof}, pullReferrers(t, served, sbom))

		assert.Empty(t, v.releaseAndPrune(t, early))
	})
}

func TestPruneKeepsThePlatformsThatAnyHoldKeeps(t *testing.T) {
	repository, index := upstream(t).Host+"/thinned", lab.RandomIndex(t, "linux/amd64", "linux/arm64", "linux/s390x")
	image, children, v := repository+":v1", childrenOf(t, index), directoryVault(t)
	lab.Push(t, image, index)
	for _, child := range children {
		pushArtifact(t, repository, cosignTag(child, "sig"), nil)
	}
	amd := v.exportPlatforms(t, "amd", image, "linux/amd64").Hold
	one := v.releaseAndPrune(t)
	arm := v.exportPlatforms(t, "arm", image, "linux/arm64").Hold
	two := v.releaseAndPrune(t)
	all := v.exportPlatforms(t, "all", image).Hold
	require.IsIncreasing(t, []int{len(one), len(two), len(v.releaseAndPrune(t))})

	assert.Equal(t, two, v.releaseAndPrune(t, all))
	assert.Equal(t, one, v.releaseAndPrune(t, arm))
	assert.Equal(t, children[0], lab.Pull(t, v.served(t, image)+"@"+children[0]))
	assert.Empty(t, v.releaseAndPrune(t, amd))
}
