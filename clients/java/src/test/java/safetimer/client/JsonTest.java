package safetimer.client;

import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertThrows;

import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Random;
import org.junit.Test;

public class JsonTest {
  @Test
  public void readsEveryKindOfValue() throws Exception {
    String text = " {'a': [1, -2.5e1, true, false, null, {}, []], 'b': '\\n\\u00e9\\/'}\r";
    assertEquals(
        Map.of("a", Arrays.asList(1L, -25.0, true, false, null, Map.of(), List.of()), "b", "\né/"),
        Json.readObject(text.replace('\'', '"')));
  }

  @Test
  public void readsWhatItWritesOnOneLine() throws Exception {
    Random random = new Random(1);
    for (int round = 0; round < 1000; round++) {
      int[] characters = random.ints(random.nextInt(20), 0, 300).toArray();
      Map<String, Object> object =
          Map.of("text", new String(characters, 0, characters.length), "n", random.nextLong());
      assertEquals(object, Json.readObject(Json.write(object)));
      assertEquals(1, Json.write(object).lines().count());
    }
  }

  @Test
  public void refusesWhatIsNotJson() {
    for (String value :
        List.of("", "01", "1,", "[1,]", "tru", "'\\x'", "'\\u12'", "'\t'", "'", "1}{", "+1")) {
      String text = "{'a':%s}".formatted(value).replace('\'', '"');
      assertThrows(text, SafeTimerException.class, () -> Json.readObject(text));
    }
  }

  @Test
  public void refusesWhatIsNotAnObjectOrNestsTooDeeply() {
    String deep = "{\"a\":".repeat(10_000) + 1 + "}".repeat(10_000);
    for (String text : List.of("", "null", "1", "[[\"a\",1]]", deep)) {
      assertThrows(SafeTimerException.class, () -> Json.readObject(text));
    }
  }
}
