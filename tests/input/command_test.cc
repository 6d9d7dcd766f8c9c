// Awkward text and files, as the command meets them.
#include <sys/stat.h>

#include <filesystem>
#include <set>

#include "absl/strings/escaping.h"
#include "absl/strings/str_replace.h"
#include "base/shell.h"
#include "base/terminal.h"
#include "cli/muster_command.h"
#include "io/text_file.h"
#include "muster/connect.h"
#include "support/etcd_cluster.h"
#include "support/temp_dir.h"

namespace muster::test {
namespace {

using namespace std::string_literals;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;

// Quotes, line ends, both forms of a terminal's escape, invalid UTF-8, a shell's and a path's
// syntax.
const std::string kAwkward = "../'\"\\\nFORGED\r\x1b[2J\xc2\x9b\xff\t$(echo ran >&2)`id`";

MATCHER(IsPlainText, "") {
  const auto plain = [](char c) { return c == '\n' || c == '\t' || (c >= ' ' && c <= '~'); };
  return std::all_of(arg.begin(), arg.end(), plain) && arg.find("\nFORGED") == arg.npos;
}

class AwkwardText : public testing::Test {
 protected:
  Words Argv(const Words& words) const {
    return MusterArgv(Concat({"--master", server_.url()}, words));
  }

  // Neither stream may hold a control character or a forged line.
  std::string Output(const Words& words, int exit_code = 0) const {
    const RunResult result = test::Run(Argv(words));
    EXPECT_EQ(result.exit_code, exit_code) << result;
    EXPECT_THAT(result.out + result.err, IsPlainText()) << words[0];
    return result.out + result.err;
  }

  // Python reads the JSON, and must find kAwkward in `field` of `object`, in both its forms.
  void ExpectInJson(const Words& words, const std::string& object, const std::string& field) const {
    const std::string script = "import base64, json, os, sys\no = json.load(sys.stdin)" + object +
                               "\nb = base64.b64decode(o['" + field + "_base64'])\nassert o['" +
                               field + "'] == b.decode(errors='replace')\nos.write(1, b)";
    const std::string json = test::Run(Argv(words)).out;
    EXPECT_THAT(json, IsPlainText());
    EXPECT_THAT(test::Run({"python3", "-Sc", script}, {.input = json}), Prints(kAwkward)) << json;
  }

  HttpStoreServer server_ = HttpStoreServer::Start({.listen = "127.0.0.1:0"}).value();
};

TEST_F(AwkwardText, InKeysAndValues) {
  Output({"put", kAwkward, kAwkward});
  ExpectInJson({"get", kAwkward, "--json"}, "[0]", "key");
  ExpectInJson({"get", kAwkward, "--json"}, "[0]", "value");
  for (const Words& format : {Words{}, Words{"--json"}}) {
    const Process watch(Argv(Concat({"watch", kAwkward}, format)));
    ASSERT_TRUE(watch.WaitForOut("FORGED"));
    EXPECT_THAT(watch.out(), IsPlainText());
  }
  Output({"get", kAwkward + "2"}, 1);
  Output({"cas", kAwkward, "new", "--absent"}, 1);
}

TEST_F(AwkwardText, InJobs) {
  const Words sync = {"sync", "--job", kAwkward, "--name", kAwkward, "--value", kAwkward};
  ExpectInJson(Concat(sync, {"--nnodes=1"}), "['peers'][0]", "value");
  ExpectInJson({"status", kAwkward, "--json"}, "['peers'][0]", "name");
  Output(Concat(sync, {"--nnodes=2", "--timeout=1200ms", "--expect", kAwkward + "2"}), 124);
  Output({"stop", kAwkward, "--reason", kAwkward});
  EXPECT_THAT(Output({"status", kAwkward, "--json"}), HasSubstr("\"message_base64\""));
  ExpectInJson({"jobs", "--json"}, "[0]", "job");
  EXPECT_THAT(Output({"status", kAwkward}), HasSubstr(R"(\nFORGED\r\x1b[2J)"));
  EXPECT_THAT(Output({"jobs"}), HasSubstr(R"(\nFORGED\r\x1b[2J)"));
}

TEST_F(AwkwardText, InTheNamesOfWaitingNodes) {
  const Process node(Argv({"sync", "--job=j", "--nnodes=2", "--name", kAwkward}));
  std::string json;
  ASSERT_TRUE(Eventually([&] {
    json = test::Run(Argv({"status", "j", "--json"})).out;
    return json.find("FORGED") != json.npos;
  }));
  EXPECT_THAT(json, IsPlainText());
  EXPECT_THAT(json, HasSubstr("\"waiting_base64\":[\"" + absl::Base64Escape(kAwkward) + "\"]"));
  Output({"status", "j"});
  Output({"run", "--dry-run", "--role", kAwkward, "--prefix", kAwkward});
}

TEST_F(AwkwardText, InServicesAndLocks) {
  const Process instance(Argv({"register", kAwkward, "a:1", "--id", kAwkward}));
  ExpectInJson({"discover", kAwkward, "--wait=1", "--json"}, "[0]", "id");
  EXPECT_THAT(Output({"discover", kAwkward}), HasSubstr("`id`\ta:1\n"));
  EXPECT_THAT(Output({"lock", kAwkward, "--", "true"}, 70), HasSubstr("/a:1\" is no contender's"));
}

TEST_F(AwkwardText, InMistakes) {
  for (const Words& words :
       {Words{kAwkward}, Words{"get", "k", "--" + kAwkward},
        Words{"get", "k", "--json=" + kAwkward}, Words{"get", "k", "--timeout", kAwkward},
        Words{"get", "k", "--token-file", kAwkward}, Words{"register", "s", kAwkward},
        Words{"serve", "--listen", kAwkward}, Words{"run", "--nnodes", kAwkward, "true"},
        Words{"run", "--rdzv-conf", kAwkward, "true"}}) {
    Output(words, 2);
  }
  Output({"run", "--", kAwkward}, 127);
  Output({"run", "--dry-run", "--job", kAwkward, "--", "echo", kAwkward});
}

TEST_F(AwkwardText, InFileNamesAndAFailuresReport) {
  const TempDir dir;
  // The worker's own output reaches the console as it is, so here it goes only to its log.
  const std::string report = Output(
      {"run", "--job", kAwkward, "--name", kAwkward, "--log-dir", dir / "logs", "--redirects=3",
       "--max-restarts=0", "sh", "-c", "printf %s \"$0\" >&2; exit 7", kAwkward},
      7);
  EXPECT_THAT(report, HasSubstr(R"(| \x1b[2J\xc2\x9b\xff)"));
  Output({"status", kAwkward});

  std::set<std::string> top;
  int files = 0;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(dir.path())) {
    const std::filesystem::path path = entry.path().lexically_relative(dir.path());
    top.insert(*path.begin());
    EXPECT_THAT(path.filename().string(), testing::MatchesRegex("[A-Za-z0-9%][-A-Za-z0-9%._]*"));
    if (!entry.is_regular_file()) continue;
    ++files;
    EXPECT_THAT(path.string(), testing::StartsWith("logs/%2E.%2F%27%22%5C%0AFORGED"));
  }
  EXPECT_THAT(top, ElementsAre("logs"));
  EXPECT_EQ(files, 5);  // Two streams, the report, the events and the ranks.
}

TEST(JoinCommand, IsOneLineThatBringsAwkwardWordsToTheOtherNodes) {
  const TempDir dir;
  Process first(MusterArgv({"sync", "--job", kAwkward, "--nnodes=2", "--host=127.0.0.1",
                            "--token-file", dir.Write("token", "an-old-one\n")}));
  ASSERT_TRUE(first.WaitForErr("/token\n"));
  const std::string err = first.err();
  EXPECT_THAT(err, IsPlainText());
  const std::size_t start = err.find(MUSTER_CLI_PATH);
  const std::string command = err.substr(start, err.find('\n', start) - start);
  const RunResult second = test::Run({"bash", "-c", command});
  EXPECT_THAT(second.out, HasSubstr(absl::Base64Escape(kAwkward))) << second;
  EXPECT_THAT(second.err, Not(HasSubstr("ran\n")));
  EXPECT_EQ(first.Wait(), 0);
}

TEST(ShellWords, KeepEveryByteInBashAndRunNothingInAnyShell) {
  Words words = {"", "=x", "caf\xc3\xa9 au lait", kAwkward, "\n\\", "\n\\'; echo ran >&2; '"};
  for (int byte = 1; byte < 256; ++byte) words.push_back({static_cast<char>(byte), '1'});
  std::string expected;
  for (const std::string& word : words) expected += word + '\0';
  const std::string command = "printf '%s\\0' " + core::ShellWords(words);
  EXPECT_THAT(test::Run({"bash", "-c", command}), Prints(expected));
  const RunResult plain = test::Run({"sh", "-c", command});
  EXPECT_EQ(plain.err, "");
  EXPECT_EQ(std::count(plain.out.begin(), plain.out.end(), '\0'), std::ssize(words));
  EXPECT_EQ(core::ShellWord("caf\xc3\xa9"), "'caf\xc3\xa9'");
}

TEST(Harmless, KeepsTextAndEscapesAllThatIsNot) {
  const std::string text = "a\t\n\xc3\xa9\xe4\xb8\xad\xf0\x9f\x98\x80";
  EXPECT_EQ(core::Harmless(text), text);
  // Controls, a right-to-left override, a cut character, a long form, a surrogate, and too high.
  for (const char* escaped : {R"(\x00\x0d\x7f)", R"(\xc2\x9b)", R"(\xe2\x80\xae)", R"(\xe4\xb8)",
                              R"(\xc0\xaf)", R"(\xed\xa0\x80)", R"(\xf4\x90\x80\x80)"}) {
    std::string bytes;
    ASSERT_TRUE(absl::CUnescape(escaped, &bytes));
    EXPECT_EQ(core::Harmless(bytes), escaped);
  }
}

// As editors, `echo` and Windows save one line.
Words AsSaved(const std::string& line) {
  return {line, line + "\n", line + "\r\n", "\xef\xbb\xbf" + line + "\r\n", "\n" + line + "\n \n"};
}

TEST(SecretFiles, APassword) {
  EtcdCluster etcd({.login = true});
  const std::string password = "p:\xc3\xa4ss word ";
  etcd.AddUser("ann", password, "/ann/");
  const TempDir dir;
  const Words put = {"put", "/ann/k", "v", "--master", etcd.url(), "--user", "ann"};
  for (const std::string& text : AsSaved(password)) {
    EXPECT_THAT(Muster(Concat(put, {"--password-file", dir.Write("good", text)})), Prints(""));
  }
  const ProcessOptions good{.env = {{"MUSTER_PASSWORD_FILE", dir / "good"}}};
  const ProcessOptions wrong{.env = {{"MUSTER_PASSWORD_FILE", dir.Write("wrong", "hunter2\n")}}};
  const RunResult spaced = Muster(put, good);
  EXPECT_THAT(spaced, Prints(""));
  EXPECT_THAT(spaced.err, HasSubstr("has spaces around the password"));
  const RunResult denied = Muster(put, wrong);
  EXPECT_THAT(denied, Fails(77, "password"));
  EXPECT_THAT(denied.err, Not(HasSubstr("hunter2")));
  EXPECT_THAT(Muster(Concat(put, {"--password_file", dir / "good"}), wrong), Prints(""));
  EXPECT_THAT(Muster(Concat(put, {"--password-file", dir / "good", "--password=x"})),
              Fails(2, "not both"));
  EXPECT_THAT(Shell("$0 " + core::ShellWords(put) + " --password-file <(cat " + dir / "good" + ")"),
              Prints(""));
}

TEST(SecretFiles, AToken) {
  const TempDir dir;
  const Process serve(MusterArgv({"serve", "--listen=127.0.0.1:0", "--token-file",
                                  dir.Write("own", "\xef\xbb\xbfs3cret\r\n")}));
  ASSERT_TRUE(serve.WaitForOut("\n"));
  const Words master = {"--master", serve.out()};
  const Words put = Concat(master, {"put", "k", "v"});
  EXPECT_THAT(Muster(put), Fails(77, "token"));
  for (const std::string& text : AsSaved("s3cret ")) {
    EXPECT_THAT(Muster(Concat(put, {"--token-file", dir.Write("good", text)})), Prints(""));
  }
  const std::string wrong = dir.Write("wrong", "other");
  EXPECT_THAT(Muster(put, {.env = {{"MUSTER_TOKEN_FILE", dir / "good"}}}), Prints(""));
  EXPECT_THAT(Muster(put, {.env = {{"MUSTER_TOKEN_FILE", wrong}}}), Fails(77, "token"));
  EXPECT_THAT(Muster(put, {.env = {{"MUSTER_TOKEN_FILE", wrong}, {"MUSTER_TOKEN", "s3cret"}}}),
              Prints(""));
  EXPECT_THAT(Muster(Concat(master, {"run", "--token-file", dir / "good", "true"}),
                     {.env = {{"MUSTER_TOKEN", "other"}}}),
              Prints(""));
}

TEST(SecretFiles, ABadOneIsNamedAndNotShown) {
  const TempDir dir;
  const std::pair<std::string, std::string> cases[] = {
      {dir / "absent", "cannot be read: No such file"},
      {dir.path(), "cannot be read: Is a directory"},
      {dir.Write("empty", "\xef\xbb\xbf\r\n"), "is empty"},
      {dir.Write("lines", "hunter2\nhunter2\n"), "has more than one line"},
      {dir.Write("wide", "\xff\xfeh\0u\0"s), "is binary or UTF-16"},
      {"/dev/zero", "is larger than the limit of 64 KiB"}};
  for (const auto& [path, why] : cases) {
    // The server must not start without the token that it was meant to have.
    for (const Words& words : {Words{"serve", "--listen=127.0.0.1:0", "--token-file"},
                               Words{"get", "k", "--master=memory://", "--password-file"}}) {
      const RunResult result = Muster(Concat(words, {path}));
      EXPECT_THAT(result, Fails(2, words.back() + " \"" + path + "\" " + why));
      EXPECT_THAT(result.err, Not(HasSubstr("hunter2")));
    }
  }
  EXPECT_THAT(
      Muster({"get", "k", "--master=memory://", "--token-file", dir.Write("t", "hunter2 x")}).err,
      AllOf(HasSubstr("/t\": a token is"), Not(HasSubstr("hunter2"))));

  ASSERT_EQ(mkfifo((dir / "pipe").c_str(), 0600), 0);
  EXPECT_EQ(core::ReadTextFile(dir / "pipe", 10, Duration(1)).status().message(),
            "did not come to its end in 1ms");
}

TEST(SecretFiles, Certificates) {
  const EtcdCluster etcd({.client_certificates = true});
  const Certificates& files = etcd.certificates();
  const TempDir dir;
  for (const bool windows : {true, false}) {
    const auto saved = [&](const char* name, const std::string& path) {
      std::string pem = ReadFile(path);
      pem.pop_back();
      if (windows) pem = "\xef\xbb\xbf" + absl::StrReplaceAll(pem + "\n", {{"\n", "\r\n"}});
      return dir.Write(name, pem);
    };
    EXPECT_THAT(Muster({"put", "k", "v", "--master", etcd.url(), "--cacert", saved("ca", files.ca),
                        "--cert", saved("cert", files.client_cert), "--key",
                        saved("key", files.client_key)}),
                Prints(""));
  }
}

}  // namespace
}  // namespace muster::test
