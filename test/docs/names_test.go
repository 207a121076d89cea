package docs_test

import (
	"io/fs"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/discovery/cached/memory"
	"k8s.io/client-go/restmapper"

	"github.com/imagevault/imagevault/internal/kubetest"
)

func TestTheNamesInTheManualFindOurKindBesideFluxs(t *testing.T) {
	server := kubetest.Start(t)
	kubetest.AddCRD(t, server, "imagepolicies.image.toolkit.fluxcd.io", "v1", "ImagePolicy", "Namespaced")
	// This is how kubectl resolves a name.
	served := memory.NewMemCacheClient(discovery.NewDiscoveryClientForConfigOrDie(server.Config))
	mapper := restmapper.NewShortcutExpander(restmapper.NewDeferredDiscoveryRESTMapper(served), served, nil)
	for name, want := range map[string]string{
		"imagepolicy":                "imagepolicies.image.toolkit.fluxcd.io",
		"imagepolicy.imagevault.dev": "imagepolicies.imagevault.dev",
		"ivpolicy":                   "imagepolicies.imagevault.dev",
		"ivstore":                    "imagestores.imagevault.dev",
		"ivimage":                    "clusterimages.imagevault.dev",
		"ivexport":                   "clusterimageexports.imagevault.dev",
		"ivschedule":                 "exportschedules.imagevault.dev",
	} {
		found, err := mapper.ResourceFor(schema.ParseGroupResource(name).WithVersion(""))
		require.NoError(t, err, name)
		assert.Equal(t, want, found.GroupResource().String(), name)
	}
}

func TestNoCommandHasTheBareNameOfImagePolicy(t *testing.T) {
	bare := regexp.MustCompile(`kubectl [^\n|]*\bimagepolic(y|ies)([^.\w]|$)`)
	assert.Empty(t, bare.FindString(read(t, "README.md")))
	for _, directory := range []string{"api", "cmd", "config", "docs", "exporter", "internal", "test/demo", "webhook"} {
		require.NoError(t, fs.WalkDir(os.DirFS(root), directory, func(path string, entry fs.DirEntry, err error) error {
			if err == nil && !entry.IsDir() && !strings.HasSuffix(path, "_test.go") {
				assert.Empty(t, bare.FindString(read(t, path)), path)
			}
			return err
		}))
	}
}
