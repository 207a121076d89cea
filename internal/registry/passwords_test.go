package registry_test

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"log/slog"
	"net/http"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/crypto/bcrypt"

	"github.com/imagevault/imagevault/internal/registry"
	"github.com/imagevault/imagevault/test/lab"
)

func passwordLine(t *testing.T, user, password string) string {
	t.Helper()
	hash, err := bcrypt.GenerateFromPassword([]byte(password), bcrypt.MinCost)
	require.NoError(t, err)
	return user + ":" + string(hash) + "\r\n"
}

func basic(credential string) []string {
	return []string{"Authorization", "Basic " + base64.StdEncoding.EncodeToString([]byte(credential))}
}

func TestPasswordsFollowTheirFile(t *testing.T) {
	file := newFile(t, "# ours\n"+passwordLine(t, "ann", "first")+passwordLine(t, "bob", "his"))
	v := start(t, registry.Config{PasswordFile: file})
	status := func(credential string) int { return v.get("/v2/_catalog", basic(credential)...).status }
	assert.Equal(t, http.StatusUnauthorized, v.get("/v2/").status)
	assert.Equal(t, http.StatusServiceUnavailable, status("ann:first"))

	shop, d := v.export("shop:v1", lab.RandomImage(t, "linux/amd64"))
	assert.Equal(t, d, lab.Pull(t, v.host+"/"+shop+":v1", remote.WithAuth(&authn.Basic{Username: "ann", Password: "first"})))
	for _, wrong := range []string{"ann:his", "ann:", "bob:first", "eve:his", ":"} {
		assert.Equal(t, http.StatusUnauthorized, status(wrong), wrong)
	}

	rewrite(t, file, passwordLine(t, "ann", "second"))
	assert.Equal(t, http.StatusUnauthorized, status("ann:first"))
	assert.Equal(t, http.StatusOK, status("ann:second"))
	rewrite(t, file, "ann:second")
	assert.Equal(t, http.StatusUnauthorized, status("ann:second"))
	assert.Contains(t, v.logged(), "line 1 is not a user and a bcrypt hash")
}

func TestATicketNeedsNoPassword(t *testing.T) {
	v := start(t, registry.Config{PasswordFile: newFile(t, passwordLine(t, "ann", "hers")), RescueKeyFile: newFile(t, key)})
	shop, d := v.export("shop:v1", lab.RandomImage(t, "linux/amd64"))
	assert.Equal(t, d, lab.Pull(t, v.host+"/"+sign(key, shop, d, time.Hour)+"@"+d))
	assert.Equal(t, d, lab.Pull(t, v.host+"/"+shop+":v1", remote.WithAuth(&authn.Basic{Username: "ann", Password: "hers"})))
	assert.Equal(t, http.StatusUnauthorized, v.get("/v2/"+shop+"/manifests/v1").status)
	assert.Equal(t, http.StatusUnauthorized, v.get("/v2/", basic("ann:wrong")...).status)
}

func newPair(t *testing.T, host string) (certificate, key string) {
	t.Helper()
	public, private, err := ed25519.GenerateKey(nil)
	require.NoError(t, err)
	template := &x509.Certificate{DNSNames: []string{host}}
	signed, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	require.NoError(t, err)
	encoded, err := x509.MarshalPKCS8PrivateKey(private)
	require.NoError(t, err)
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: signed})), string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: encoded}))
}

func TestACertificateIsRenewedOnceItsKeyIsThere(t *testing.T) {
	certificate, key := newPair(t, "old.test")
	certFile, keyFile := newFile(t, certificate), newFile(t, key)
	config, err := registry.TLSConfig(certFile, keyFile, slog.New(slog.DiscardHandler))
	require.NoError(t, err)
	offered := func() string {
		pair, err := config.GetCertificate(nil)
		require.NoError(t, err)
		return pair.Leaf.DNSNames[0]
	}

	certificate, key = newPair(t, "new.test")
	rewrite(t, certFile, certificate)
	assert.Equal(t, "old.test", offered())
	rewrite(t, keyFile, key)
	assert.Equal(t, "new.test", offered())
}
