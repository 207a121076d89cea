package keyring

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/work"
)

func configJSON(auths string) *corev1.Secret {
	return &corev1.Secret{
		Type: corev1.SecretTypeDockerConfigJson,
		Data: map[string][]byte{corev1.DockerConfigJsonKey: []byte(`{"auths": {` + auths + `}}`)},
	}
}

// usersFor looks an image up among Secrets of one key each, whose user is named after the key.
func usersFor(t *testing.T, image string, keys ...string) (users []string) {
	var entries []Entry
	for _, key := range keys {
		more, err := Read(configJSON(fmt.Sprintf(`%[1]q: {"username": %[1]q, "password": "p"}`, key)))
		require.NoError(t, err)
		entries = append(entries, more...)
	}
	ref, err := imageref.Parse(image)
	require.NoError(t, err)
	for _, credential := range Lookup(entries, ref) {
		users = append(users, credential.Username)
	}
	return users
}

func TestKeysMatchAsInTheKubelet(t *testing.T) {
	for _, c := range []struct {
		key, image string
		matches    bool
	}{
		{"example.com", "example.com/app:1", true},
		{"https://example.com/v2/", "example.com/app", true},
		{"http://example.com/v1/team", "example.com/team/app", true},
		{"example.com/v2", "example.com/app", false},
		{"example.com/team", "example.com/team-b/app", true},
		{"example.com/team", "example.com/other/app", false},
		{"example.com", "example.com:5000/app", false},
		{"example.com:443", "example.com/app", false},
		{"example.com:5000", "example.com:5000/app", true},
		{"*.example.com", "a.example.com/app", true},
		{"*.example.com", "a.b.example.com/app", false},
		{"*.example.com", "example.com/app", false},
		{"example.com", "example.com.evil.test/app", false},
		{"[::1]:5000", "[::1]:5000/app", true},
		{"https://index.docker.io/v1/", "nginx", true},
		{"docker.io", "nginx", true},
		{"registry-1.docker.io", "nginx", false},
		{"https://index.docker.io/v1/", "example.com/app", false},
	} {
		require.Equal(t, c.matches, len(usersFor(t, c.image, c.key)) == 1, "key %s, image %s", c.key, c.image)
	}
}

func TestEveryMatchComesBackMostSpecificFirst(t *testing.T) {
	require.Equal(t, []string{"example.com/team", "https://example.com", "example.com", "*.com"},
		usersFor(t, "example.com/team/app", "*.com", "https://example.com", "example.com/team", "other.com", "example.com"))
	require.Equal(t, []string{"docker.io"}, usersFor(t, "nginx", "index.docker.io", "docker.io"), "the Hub's old name is only a fallback")
}

func TestBothSecretTypesAndTheAuthField(t *testing.T) {
	const auths = `"example.com": {"username": "ignored", "auth": "dXNlcjpwYTpzcw"}` // user:pa:ss, unpadded
	legacy := &corev1.Secret{Type: corev1.SecretTypeDockercfg, Data: map[string][]byte{corev1.DockerConfigKey: []byte("{" + auths + "}")}}
	for _, secret := range []*corev1.Secret{configJSON(auths), legacy} {
		entries, err := Read(secret)
		require.NoError(t, err)
		require.Equal(t, []work.Credential{{Username: "user", Password: "pa:ss"}}, Lookup(entries, imageref.Ref{Host: "example.com", Path: "app"}))
	}
}

func TestUnusableSecretsAreNamedWithoutTheirData(t *testing.T) {
	for want, secret := range map[string]*corev1.Secret{
		"has the type Opaque":        {Type: corev1.SecretTypeOpaque},
		"not a Docker configuration": configJSON(`hunter2`),
		"not username:password":      configJSON(`"example.com": {"auth": "hunter2"}`),
	} {
		_, err := Read(secret)
		require.ErrorContains(t, err, want)
		require.NotContains(t, err.Error(), "hunter2")
	}
}
