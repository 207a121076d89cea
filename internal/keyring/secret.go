package keyring

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/imagevault/imagevault/internal/work"
)

type dockerAuth struct {
	Username string `json:"username"`
	Password string `json:"password"`
	Auth     string `json:"auth"`
}

// Read returns the entries of a pull secret. Its errors quote nothing of the Secret's data.
func Read(secret *corev1.Secret) ([]Entry, error) {
	auths, err := decode(secret)
	if err != nil {
		return nil, err
	}
	var entries []Entry
	for _, key := range slices.Sorted(maps.Keys(auths)) {
		credential, err := auths[key].credential()
		if err != nil {
			return nil, err
		}
		if entry, ok := newEntry(key, credential); ok {
			entries = append(entries, entry)
		}
	}
	return entries, nil
}

func decode(secret *corev1.Secret) (map[string]dockerAuth, error) {
	var config struct {
		Auths map[string]dockerAuth `json:"auths"`
	}
	var err error
	switch secret.Type {
	case corev1.SecretTypeDockerConfigJson:
		err = json.Unmarshal(secret.Data[corev1.DockerConfigJsonKey], &config)
	case corev1.SecretTypeDockercfg:
		err = json.Unmarshal(secret.Data[corev1.DockerConfigKey], &config.Auths)
	default:
		return nil, fmt.Errorf("has the type %s, not %s", secret.Type, corev1.SecretTypeDockerConfigJson)
	}
	if err != nil {
		return nil, errors.New("is not a Docker configuration in JSON")
	}
	return config.Auths, nil
}

func (a dockerAuth) credential() (work.Credential, error) {
	if a.Auth == "" {
		return work.Credential{Username: a.Username, Password: a.Password}, nil
	}
	decoded, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(strings.TrimSpace(a.Auth), "="))
	username, password, found := strings.Cut(string(decoded), ":")
	if err != nil || !found {
		return work.Credential{}, errors.New("has an auth field that is not username:password in base64")
	}
	return work.Credential{Username: username, Password: password}, nil
}
