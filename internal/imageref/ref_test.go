package imageref_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imagevault/imagevault/internal/imageref"
)

var (
	hex64  = strings.Repeat("c4", 32)
	pinned = "@sha256:" + hex64
)

func TestParseNormalises(t *testing.T) {
	for written, means := range map[string]string{
		"redis":                           "docker.io/library/redis:latest",
		"library/redis":                   "docker.io/library/redis:latest",
		"docker.io/redis":                 "docker.io/library/redis:latest",
		"index.docker.io/redis:latest":    "docker.io/library/redis:latest",
		"registry-1.docker.io/redis":      "registry-1.docker.io/redis:latest",
		"acme/shop:2.1-rc_3":              "docker.io/acme/shop:2.1-rc_3",
		"redis:Edge":                      "docker.io/library/redis:Edge",
		"redis" + pinned:                  "docker.io/library/redis" + pinned,
		"redis:8" + pinned:                "docker.io/library/redis:8" + pinned,
		"localhost:8443":                  "docker.io/library/localhost:8443",
		"sha256:" + hex64:                 "docker.io/library/sha256:" + hex64,
		"images.test:8443/shop":           "images.test:8443/shop:latest",
		"images.test/git.test/acme/x/y:1": "images.test/git.test/acme/x/y:1",
	} {
		ref, err := imageref.Parse(written)
		require.NoError(t, err, written)
		assert.Equal(t, means, ref.String())
	}
}

func TestParseFindsTheHost(t *testing.T) {
	for written, host := range map[string]string{
		"localhost/shop:1":                               "localhost",
		"images.test-8443/shop:1":                        "images.test-8443",
		"192.0.2.7:8443/shop:1":                          "192.0.2.7:8443",
		"[2001:db8::7]:8443/shop:1":                      "[2001:db8::7]:8443",
		"Warehouse/shop:1":                               "Warehouse",
		"our_images.test/shop:1":                         "",
		"images.test/shop@sha512:" + hex64 + hex64:       "images.test",
		"images.test/shop:sha256-" + hex64 + ".sig":      "images.test",
		"images.test/" + strings.Repeat("p", 255) + ":1": "images.test",
		"images.test/shop:" + strings.Repeat("t", 128):   "images.test",
	} {
		var ref imageref.Ref
		require.NoError(t, ref.UnmarshalText([]byte(written)))
		assert.Equal(t, host, ref.Host)
		assert.Equal(t, written, ref.String())
	}
}

func TestParseSaysWhyItRefuses(t *testing.T) {
	for written, why := range map[string]string{
		"":                                       "invalid reference format",
		" ":                                      "white space",
		"redis:8 ":                               "white space",
		"redis:":                                 "tag is empty",
		"${HOST}/shop":                           "placeholder",
		"<name>":                                 "placeholder",
		"docker-pullable://redis" + pinned:       "URL scheme",
		"images.test/*":                          "wildcard",
		"redis@sha256:" + hex64[:12]:             "cut short",
		"images.test/Shop":                       "lowercase",
		"/redis":                                 "want [host",
		"images.test//shop":                      "want [host",
		"images.test/../shop":                    "want [host",
		"2001:db8::7/shop":                       "want [host",
		"redis:8:latest":                         "want [host",
		"redis:-slim":                            "want [host",
		"redis:1.2e+09":                          "want [host",
		"acme/shop:fix/cart":                     "want [host",
		"redis:sha256:" + hex64:                  "want [host",
		"redis:" + strings.Repeat("t", 129):      "want [host",
		"redis@sha256:" + strings.ToUpper(hex64): "digest",
		hex64:                                    "hexadecimal",
		"images.test/" + strings.Repeat("p", 256): "255",
		strings.Repeat("p", 2000):                 "longer than",
	} {
		_, err := imageref.Parse(written)
		assert.ErrorContains(t, err, why, written)
	}
}
