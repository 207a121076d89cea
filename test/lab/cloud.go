package lab

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

// The services of a [Cloud].
const (
	STS         = "sts"
	PodIdentity = "pod-identity"
	IMDS        = "imds"
	ECR         = "ecr"
	Google      = "google"
	Entra       = "entra"
	ACR         = "acr"
)

// What a [Cloud] gives as a registry's password, and what it says when it refuses.
const (
	CloudPassword = "cloud-password"
	CloudRefusal  = "the trust policy names another account"
)

// PodToken is the service account token that a [Cloud] takes.
const PodToken = "token-of-the-pod"

// Keys are temporary credentials.
type Keys struct{ ID, Secret, Token string }

// Cloud stands in, on loopback, for the services that give a pod its identity. Set its fields
// before the first request.
type Cloud struct {
	Keys     Keys
	Lifetime time.Duration
	// Refusing is the service that answers 403.
	Refusing string

	url   string
	mutex sync.Mutex
	asked []string
}

// StartCloud clears the environment of cloud settings and points every endpoint at the stand-in,
// so that no SDK can reach a real one. Only the instance's role is set up.
func StartCloud(t *testing.T, keys Keys) *Cloud {
	t.Helper()
	c := &Cloud{Keys: keys, Lifetime: time.Hour}
	server := httptest.NewServer(c)
	t.Cleanup(server.Close)
	c.url = server.URL
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "AWS_") || strings.HasPrefix(name, "GOOGLE_") || strings.HasPrefix(name, "AZURE_") {
			t.Setenv(name, "")
		}
	}
	t.Setenv("HOME", t.TempDir())
	t.Setenv("GCE_METADATA_HOST", server.Listener.Addr().String())
	for _, name := range []string{"AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_STS", "AWS_EC2_METADATA_SERVICE_ENDPOINT"} {
		t.Setenv(name, c.url)
	}
	return c
}

// GiveWebIdentity sets what EKS sets in a pod whose service account names a role.
func (c *Cloud) GiveWebIdentity(t *testing.T) {
	t.Setenv("AWS_ROLE_ARN", "arn:aws:iam::111122223333:role/imagevault")
	t.Setenv("AWS_WEB_IDENTITY_TOKEN_FILE", tokenFile(t))
}

// GivePodIdentity sets what EKS sets in a pod that has a Pod Identity association.
func (c *Cloud) GivePodIdentity(t *testing.T) {
	t.Setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", c.url+"/v1/credentials")
	t.Setenv("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", tokenFile(t))
}

func tokenFile(t T) string {
	path := filepath.Join(t.TempDir(), "token")
	must(t, os.WriteFile(path, []byte(PodToken), 0o600))
	return path
}

// Asked lists the services that were asked, in order. Requests in a row to one service count once.
func (c *Cloud) Asked() []string {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	return slices.Compact(slices.Clone(c.asked))
}

// ServeHTTP answers for all the services.
func (c *Cloud) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	service, proved, answer := c.answer(r)
	c.mutex.Lock()
	c.asked = append(c.asked, service)
	c.mutex.Unlock()
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("X-Aws-Ec2-Metadata-Token-Ttl-Seconds", "300")
	discovers := service == Entra && r.Method == http.MethodGet
	if !proved || service == c.Refusing && !discovers {
		w.WriteHeader(http.StatusForbidden)
		answer = `{"code":"AccessDenied","message":"` + CloudRefusal + `"}`
		switch service {
		case Entra:
			answer = `{"error":"invalid_client","error_description":"` + CloudRefusal + `\r\nTrace ID: 1"}`
		case STS:
			answer = "<ErrorResponse><Error><Code>AccessDenied</Code><Message>" + CloudRefusal + "</Message></Error></ErrorResponse>"
		}
	}
	fmt.Fprint(w, answer)
}

// answer returns the service that a request is for, whether it has the credentials that the service demands, and the response.
func (c *Cloud) answer(r *http.Request) (service string, proved bool, answer string) {
	expiry := time.Now().Add(c.Lifetime).UTC().Format(time.RFC3339)
	keys := fmt.Sprintf(`{"Code":"Success","AccessKeyId":%q,"SecretAccessKey":%q,"Token":%q,"Expiration":%q}`,
		c.Keys.ID, c.Keys.Secret, c.Keys.Token, expiry)
	inSession := r.Header.Get("X-Aws-Ec2-Metadata-Token") == "session"
	switch path := r.URL.Path; {
	case path == "/latest/api/token":
		return IMDS, r.Method == http.MethodPut, "session"
	case path == "/latest/meta-data/iam/security-credentials/":
		return IMDS, inSession, "node"
	case path == "/latest/meta-data/iam/security-credentials/node":
		return IMDS, inSession, keys
	case strings.HasPrefix(path, "/"+AzureTenant+"/"):
		proved, answer = c.answerEntra(r)
		return Entra, proved, answer
	case path == "/oauth2/exchange":
		proved, answer = answerACR(r)
		return ACR, proved, answer
	case path == "/v1/credentials":
		return PodIdentity, r.Header.Get("Authorization") == PodToken, keys
	case strings.HasPrefix(path, "/computeMetadata/"):
		return Google, r.Header.Get("Metadata-Flavor") == "Google",
			fmt.Sprintf(`{"access_token":%q,"expires_in":%.0f,"token_type":"Bearer"}`, CloudPassword, c.Lifetime.Seconds())
	case strings.HasSuffix(r.Header.Get("X-Amz-Target"), ".GetAuthorizationToken"):
		token := base64.StdEncoding.EncodeToString([]byte("AWS:" + CloudPassword))
		return ECR, strings.Contains(r.Header.Get("Authorization"), "Credential="+c.Keys.ID+"/"),
			`{"authorizationData":[{"authorizationToken":"` + token + `"}]}`
	case r.PostFormValue("Action") == "AssumeRoleWithWebIdentity":
		return STS, r.PostFormValue("WebIdentityToken") == PodToken, fmt.Sprintf(
			"<AssumeRoleWithWebIdentityResponse><AssumeRoleWithWebIdentityResult><Credentials><AccessKeyId>%s</AccessKeyId>"+
				"<SecretAccessKey>%s</SecretAccessKey><SessionToken>%s</SessionToken><Expiration>%s</Expiration>"+
				"</Credentials></AssumeRoleWithWebIdentityResult></AssumeRoleWithWebIdentityResponse>",
			c.Keys.ID, c.Keys.Secret, c.Keys.Token, expiry)
	}
	return r.Method + " " + r.URL.Path, false, ""
}
