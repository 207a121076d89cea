package work

// Registries says how a Job reaches registries, beyond each image's own credentials.
type Registries struct {
	// Hosts are those with settings of their own.
	Hosts map[string]Registry `json:"hosts,omitempty"`
	// CloudIdentity lets the Job sign in to its cloud's registries as itself.
	CloudIdentity bool `json:"cloudIdentity,omitempty"`
}

// Registry is the settings of one host[:port].
type Registry struct {
	PlainHTTP bool     `json:"plainHTTP,omitempty"`
	Mirrors   []Mirror `json:"mirrors,omitempty"`
}

// Mirror has another registry's images, below a prefix that may be empty.
type Mirror struct {
	Host        string       `json:"host"`
	Prefix      string       `json:"prefix,omitempty"`
	Credentials []Credential `json:"logins,omitempty"`
}

// Pause asks the manager to keep some credentials away from a registry for a while.
type Pause struct {
	Host string `json:"host"`
	// Seconds is the longest of the pauses. It applies to the whole host if Logins is empty.
	Seconds int `json:"seconds"`
	// Logins has the seconds for each LoginID of the order, or Anonymous, that has met the limit.
	Logins map[string]int `json:"logins,omitempty"`
}

// Anonymous stands in a Pause for the images that have no LoginID.
const Anonymous = "anonymous"

// Credential is a registry credential.
type Credential struct {
	Username string `json:"username"`
	Password string `json:"password"`
}
