//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/kubetest"
	"github.com/imagevault/imagevault/test/cluster"
	"github.com/imagevault/imagevault/test/lab"
)

func testVerify(t *testing.T) {
	u := newUser(t)
	digests, layers := map[string]string{}, map[string]string{}
	var images []string
	for _, name := range []string{"flipped", "missing", "unlinked", "lost", "sound"} {
		image, content := u.image(name), lab.RandomImage(t, "linux/amd64")
		manifest, err := content.Manifest()
		require.NoError(t, err)
		images, digests[image], layers[image] = append(images, image), lab.Push(t, image, content), manifest.Layers[0].Digest.Hex
	}
	flipped, missing, unlinked, lost, sound := images[0], images[1], images[2], images[3], images[4]
	pod := u.newIdlePod(images...)
	u.add(pod)
	for _, image := range images {
		u.awaitExported(image)
	}

	s3 := u.awaitStoreReady().Spec.S3
	root := fmt.Sprintf("s3/%s/%s/docker/registry/v2/", s3.Bucket, s3.Prefix)
	blob := func(image string) string { return fmt.Sprintf("%sblobs/sha256/%.2s/%[2]s/data", root, layers[image]) }
	flipByte(t, blob(flipped))
	cluster.MC(t, "rm", blob(missing), blob(lost), root+"repositories/"+strings.TrimSuffix(unlinked, ":v1")+"/_layers/sha256/"+layers[unlinked]+"/link")
	lab.PushImage(t, flipped) // the repair must not follow the tag
	cluster.Crane(t, "delete", atDigest(lost, digests[lost]))

	cluster.Kubectl(t, "annotate", "imagestore", "default", v1alpha1.AnnotationVerifyRequestedAt+"=now")
	round := kubetest.Await(t, u, defaultStore, func(store *v1alpha1.ImageStore) bool { return store.Status.Verify.Last != nil }).Status.Verify.Last
	var want []v1alpha1.Finding
	for image, damage := range map[string]string{
		flipped: "blob sha256:%s has wrong bytes", missing: "blob sha256:%s is missing",
		unlinked: "the link to blob sha256:%s is missing", lost: "blob sha256:%s is missing",
	} {
		want = append(want, v1alpha1.Finding{Name: u.record(image).Name, Reason: "StoreDamaged", Message: fmt.Sprintf(damage, layers[image])})
	}
	require.ElementsMatch(t, want, round.Findings)
	require.NotNil(t, u.awaitExported(sound).Status.VerifiedAt)

	require.Equal(t, "OnlyCopyDamaged", kube.Ready(u.awaitPhase(lost, v1alpha1.PhaseFailed).Status.Conditions).Reason)
	u.awaitWarning(lost, "OnlyCopyDamaged", "")
	delete(digests, lost)
	for image := range digests {
		u.awaitExported(image)
	}
	requireServed(t, lab.ServeBucket(t, cluster.S3Endpoint, s3.Bucket, s3.Prefix), digests)

	// Its retries would make Jobs during later tests.
	require.NoError(t, u.Delete(t.Context(), pod))
	require.NoError(t, u.Delete(t.Context(), u.record(lost)))
}

func flipByte(t *testing.T, object string) {
	t.Helper()
	file := filepath.Join(t.TempDir(), "object")
	cluster.MC(t, "cp", object, file)
	data, err := os.ReadFile(file)
	require.NoError(t, err)
	data[len(data)/2] ^= 1
	require.NoError(t, os.WriteFile(file, data, 0o600))
	cluster.MC(t, "cp", file, object)
}
