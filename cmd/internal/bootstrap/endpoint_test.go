package bootstrap

import "testing"

func TestParseServerURLValidatesSchemeAndHost(t *testing.T) {
	for rawURL, expectValid := range map[string]bool{
		"https://api.example:6443":   true,
		"https://192.0.2.1":          true,
		"https://[2001:db8::1]:6443": true,
		"":                           false,
		"api.example:6443":           false,
		"http://api.example":         false,
		"https://:6443":              false,
		"https://api.example;id":     false,
		"https://$(id).example":      false,
	} {
		if _, err := ParseServerURL(rawURL); (err == nil) != expectValid {
			t.Errorf("ParseServerURL(%q) returned error %v, expected valid=%t", rawURL, err, expectValid)
		}
	}
}
