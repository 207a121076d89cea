package s3

// NewWithTransport lets tests watch the requests.
var NewWithTransport = newWithTransport
