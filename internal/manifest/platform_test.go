package manifest

import (
	"strings"
	"testing"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"github.com/stretchr/testify/assert"
)

// A container runtime's matcher answers most of these differently. Adopting its rules would change
// which images an existing store keeps.
func TestPlatformsAreMatchedAsWritten(t *testing.T) {
	for _, c := range []struct {
		name, image string
		want        bool
	}{
		{"linux/amd64", "linux/386", false},
		{"linux/arm64", "linux/arm/v7", false},
		{"linux/x86_64", "linux/amd64", false},
		{"linux/arm64", "linux/aarch64", false},
		{"linux/amd64", "linux/amd64/v3", true},
		{"linux/arm", "linux/arm/v8", true},
		{"linux/arm/v6", "linux/arm", true},
		{"linux/arm64/v8.2", "linux/arm64/v8", true},
		{"linux/amd64/v2", "linux/amd64/v3", false},
	} {
		parts := strings.Split(c.image+"/", "/")
		image := &ocispec.Platform{OS: parts[0], Architecture: parts[1], Variant: parts[2]}
		assert.NoError(t, CheckPlatform(c.name))
		assert.Equal(t, c.want, runsOn(image, c.name), "%s selects %s", c.name, c.image)
	}
}

func TestPlatformNamesAreNotNormalised(t *testing.T) {
	for want, platform := range map[string]ocispec.Platform{
		"linux/arm64/v8": {OS: "linux", Architecture: "arm64", Variant: "v8"},
		"linux/arm":      {OS: "linux", Architecture: "arm"},
		"linux/x86_64":   {OS: "linux", Architecture: "x86_64"},
		"windows/amd64":  {OS: "windows", Architecture: "amd64", OSVersion: "10.0.17763"},
		"arm/v7":         {Architecture: "arm", Variant: "v7"},
		"":               {OS: "unknown", Architecture: "unknown"},
	} {
		assert.Equal(t, want, PlatformName(&platform))
	}
}
