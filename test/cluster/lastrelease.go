package cluster

import (
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/imagevault/imagevault/test/release"
)

const lastReleaseTag = "last-release"

// LastReleaseImage is the image that [InstallLastRelease] pushes.
const LastReleaseImage = imageRepository + ":" + lastReleaseTag

// InstallLastRelease is [Install] with the last release's own chart, CRDs and image.
func InstallLastRelease(t testing.TB, values ...string) {
	t.Helper()
	Dir(t)
	last := release.Last(t)
	output, err := release.Go(last.Source, "run", "./hack/image", "-image", LastReleaseImage, "linux/"+runtime.GOARCH+"="+last.Program).CombinedOutput()
	require.NoError(t, err, string(output))
	install(t, last.Chart(), append(onBucket(values), "image.tag="+lastReleaseTag))
}

// ReconfigureLastRelease changes some values of what [InstallLastRelease] installed, and keeps its chart.
func ReconfigureLastRelease(t testing.TB, values ...string) {
	t.Helper()
	helmWait(t, values, "upgrade", Release, release.Last(t).Chart(), "--reuse-values")
}

// UpgradeFromLastRelease moves to the checkout's chart and image, with the commands of docs/install.md.
func UpgradeFromLastRelease(t testing.TB) {
	t.Helper()
	Kubectl(t, "apply", "--server-side", "--force-conflicts", "-f", chart+"/crds")
	helmWait(t, []string{"image.tag=" + imageTag}, "upgrade", Release, chart, "--reset-then-reuse-values")
}
